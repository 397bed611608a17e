"""NumPy's indexing, ufuncs and functions, written in commands. Each file fills a table."""

from . import creation, products, shaping, statistics  # noqa: F401

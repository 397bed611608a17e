"""The built-in commands. Importing this declares them; their kernels load on first use."""

from . import ew, linalg, reduction, scatter, util

__all__ = ["ew", "linalg", "reduction", "scatter", "util"]

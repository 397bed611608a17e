"""Commands that move elements about and compute nothing."""

from . import copies, indexing, padding, shapes, slicing

__all__ = ["copies", "indexing", "padding", "shapes", "slicing"]

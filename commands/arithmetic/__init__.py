"""NumPy's exact operations on numbers: signs, rounding, whole division, and extremes."""

from . import division, extremes, rounding

__all__ = ["division", "extremes", "rounding"]

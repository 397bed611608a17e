"""Functions of C's math library, each worked out in wide arithmetic and rounded once."""

from . import exponential, power, trigonometric

__all__ = ["exponential", "power", "trigonometric"]

"""Reducing over axes, running sums along one, and broadcasting, the mirror image of a sum."""

from . import broadcasting, extremes, products, sums

__all__ = ["broadcasting", "extremes", "products", "sums"]

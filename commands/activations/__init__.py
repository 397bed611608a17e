"""The activation functions of neural networks, with their limits at the infinities."""

from . import gated, rectifiers, sigmoids

__all__ = ["gated", "rectifiers", "sigmoids"]

"""Matrix products, convolution and pooling."""

from . import matrices

__all__ = ["matrices"]

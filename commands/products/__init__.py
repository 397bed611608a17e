"""Matrix products, convolution and pooling."""

from . import convolutions, matrices, matrix_gradients, pools

__all__ = ["convolutions", "matrices", "matrix_gradients", "pools"]

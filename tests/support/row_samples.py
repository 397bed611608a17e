"""A checksum of row passes on awkward rows, for comparing one process with another."""

import hashlib

import numpy as np

import nnc
from nnc.runtime.tensors import NUMPY_DTYPES

WIDTHS = [8, 17, 64, 95, 256, 257, 1300, 4500]


def results(x):
    """Each has sums, values for each row and for each column, and some bools or rare elements."""
    g, label = x[::-1], np.arange(len(x)) % x.shape[1]
    yield nnc.softmax_crossentropy(x, label)
    yield nnc.layer_norm(x, x[0], x[1])
    if x.dtype == "float32":
        yield from nnc.execute("layer_norm_backward", [g[2:], None, None, x[:6], x[0]], 0b111)
        yield nnc.group_norm(x.reshape(2, 4, -1), x[0, :4], x[1, :4], groups=2)
        yield nnc.softmax(x[:, ::-1])
        yield nnc.softmax(np.broadcast_to(x[:, :1], x.shape))
    yield nnc.softmax(x, out=x)


def checksums():
    found = {}
    for dtype in nnc.FLOATS:
        for width in WIDTHS:
            spreads = np.array([[1], [1], [0], [1e-3], [30], [400], [1], [1]])
            x = np.random.default_rng(width).normal(size=(8, width)) * spreads
            x[6, -1] = -np.inf
            numbers = np.concatenate([y.ravel() for y in results(x.astype(NUMPY_DTYPES[dtype]))])
            numbers = numbers.astype(float)
            numbers[np.isnan(numbers)] = np.nan
            found[f"{dtype} {width}"] = hashlib.sha256(numbers.tobytes()).hexdigest()
    return found

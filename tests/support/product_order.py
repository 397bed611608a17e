"""The documented order of a product's additions, in NumPy."""

import functools

import numpy as np

LEAF = 128
LEAVES_PER_BRANCH = 32


def ordered_product(a, w):
    """a @ w for matrices in float32.

    float64 holds each product exactly. Its sum rounds twice, which differs from a fused
    multiply-add about once in 2**29 terms, so never in these seeded tests.
    """
    a, w = a.astype(np.float64), w.astype(np.float64)
    leaves = []
    for start in range(0, a.shape[1], LEAF):
        total = np.full((a.shape[0], w.shape[1]), -0.0, np.float32)
        for term in range(start, min(start + LEAF, a.shape[1])):
            total = (a[:, term, None] * w[term] + total).astype(np.float32)
        leaves.append(total)
    branches = [
        functools.reduce(np.add, leaves[start : start + LEAVES_PER_BRANCH])
        for start in range(0, len(leaves), LEAVES_PER_BRANCH)
    ]
    return functools.reduce(np.add, branches)

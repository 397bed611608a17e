"""Seeded random graphs, and the plain way to run one: node by node."""

import random

import numpy as np

import nnc
from nnc.registry.dimensions import with_sizes
from nnc.runtime.tensors import NUMPY_DTYPES

SHAPES = [("n", "m"), ("n", "m"), ("n", "m"), ("n", 1), ("m",), (1, "m"), (), (2, "n", "m"), (1, 1)]


def node_by_node(graph, inputs, outputs):
    """Execute every node that was ever added, dead and repeated ones too, on full tensors."""
    held = {0: None, **graph.constants}
    held.update({symbol.value: array for symbol, array in inputs})
    sizes = {
        name: size
        for symbol, array in inputs
        for name, size in zip(symbol.shape, np.shape(array), strict=True)
        if isinstance(name, str)
    }
    for value in graph.placeholders:
        held[value] = nnc.TensorSpec(with_sizes(held[value].shape, sizes), held[value].dtype)
    for node in graph.nodes:
        operands = [held[value] for value in node.inputs]
        made = nnc.execute(node.command, operands, node.operation.output_mask, **node.params)
        held.update(zip(node.outputs, made, strict=True))
    return {name: held[symbol.value] for name, symbol in outputs.items()}


def assert_same_bits(actual, expected, label=""):
    """NaN payloads aside."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), label
    with np.errstate(invalid="ignore"):
        both_nan = (actual != actual) & (expected != expected)
    unsigned = f"u{actual.itemsize}"
    assert (both_nan | (actual.view(unsigned) == expected.view(unsigned))).all(), label


def sized(shape, sizes):
    return tuple(sizes.get(dimension, dimension) for dimension in shape)


def grow(xp, pool, seed, count):
    """Append `count` results to `pool`. `xp` has nnc's functions, for any kind of operand.

    Every value stays positive and moderate, so gradients are well conditioned.
    """
    rng = random.Random(seed)

    def pick():
        return pool[-1] if rng.random() < 0.5 else rng.choice(pool)

    def summed(x):
        # Broadcasting aligns axes from the right, so dropping any but the first would mix them up.
        axes = tuple(axis for axis in range(x.ndim) if rng.random() < 0.5)
        keepdims = axes != tuple(range(len(axes))) or rng.random() < 0.5
        total = xp.reduce_sum(x, axes=axes, keepdims=keepdims)
        return total / xp.size(x, dtype="float64") if rng.random() < 0.2 else xp.ewlog(total + 2)

    def scattered(x):
        if not x.ndim:
            return x
        function = rng.choice([xp.scatter_add, xp.scatter_update])
        return function(x, [0, -1], xp.ewsqrt(xp.reduce_sum(x, axes=(0,), keepdims=True)))

    moves = [
        lambda x: x + pick(),
        lambda x: xp.ewsqrt(x * pick()),
        lambda x: x / (pick() + 1),
        lambda x: 2 / (x + 0.5),
        lambda x: 3.5 - 1 / (x + 1),
        lambda x: xp.ewexp(-x / (x + 1)),
        lambda x: xp.ewlog(x + 1.25),
        lambda x: xp.ewsum(x, pick(), 0.25, pick()),
        lambda x: xp.ewlog(xp.ewprod(x, pick(), pick()) + 2),
        lambda x: xp.ewdiv(None, x + 1),
        lambda x: xp.ewsum(x),
        lambda x: x * x / (x + 1) + 0.5,
        lambda x: xp.broadcast_to(x, (2, 1, 1)) if x.ndim < 3 else x,
        summed,
        summed,
        scattered,
    ]
    for _ in range(count):
        pool.append(rng.choice(moves)(pick()))
    return pool


def random_graph(seed, dtypes, count=12):
    """A graph, its input symbols by name, and all its results."""
    rng = random.Random(seed)
    graph = nnc.Graph()
    inputs = {name: graph.input(name, rng.choice(SHAPES), rng.choice(dtypes)) for name in "abc"}
    return graph, inputs, grow(nnc, list(inputs.values()), seed, count)


def random_arrays(inputs, sizes, seed):
    rng = np.random.default_rng(seed)
    return {
        name: rng.uniform(0.5, 2, sized(symbol.shape, sizes)).astype(NUMPY_DTYPES[symbol.dtype])
        for name, symbol in inputs.items()
    }

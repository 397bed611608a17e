"""Random programs of views, sweeps and kernels give the bits of their nodes, and alias nothing."""

import itertools
import math
import random

import numpy as np
import pytest
from random_graphs import assert_same_bits, node_by_node

import nnc
from nnc.graph.compiling import runner_of
from nnc.graph.passes import memory


def grow(pool, rng, count):
    def like(x):
        """A value that broadcasts to x, if need be by a reshape."""
        size = math.prod(x.shape)
        other = rng.choice([y for y in pool if math.prod(y.shape) == size])
        if rng.random() < 0.3:
            return nnc.reduce_max(x, rng.randrange(x.ndim), keepdims=True)
        return other.reshape(x.shape)

    def reshaped(x):
        size = math.prod(x.shape)
        first = rng.choice([n for n in range(1, 13) if size % n == 0])
        return x.reshape(rng.choice([(-1,), (first, -1), (-1, 1, first), (1, *x.shape)[-3:]]))

    moves = [
        lambda x: x + like(x),
        lambda x: nnc.tanh(x * like(x)),
        lambda x: nnc.where(x > like(x), x, 0.5),
        lambda x: x - np.linspace(0, 1, x.shape[-1], dtype=np.float32),
        lambda x: x.astype(rng.choice(["float32", "float64"])),
        reshaped,
        reshaped,
        lambda x: x.T,
        lambda x: x[::-1],
        lambda x: x[..., :: rng.choice([1, 2])],
        lambda x: nnc.concat(x, like(x) + x)[: x.shape[0]],
        lambda x: nnc.scatter_add(x, [0], 1),
        lambda x: nnc.stop_gradient(x) + nnc.data_transfer(x),
        lambda x: nnc.relu(x @ np.eye(x.shape[-1], dtype=np.float32)[::-1]),
        lambda x: x / (1 + (x * x).sum(-1, keepdims=True)),
    ]
    for _ in range(count):
        pool.append(rng.choice(moves)(pool[-1] if rng.random() < 0.6 else rng.choice(pool)))


@pytest.mark.parametrize("seed", range(60))
def test_a_program_with_views(seed, monkeypatch):
    monkeypatch.setattr(memory, "LARGE", 1)  # as in large graphs, sweeps overwrite temporaries
    rng, graph = random.Random(seed), nnc.Graph(stabilize=False)
    inputs = [graph.input("a", (4, 6, 5), "float32"), graph.input("b", (10, 12), "float32")]
    pool = [graph.constant(np.linspace(-1, 1, 120, dtype=np.float32)), *inputs]
    grow(pool, rng, 3 + seed % 20)
    results = [pool[-1], *rng.choices(pool, k=2), *graph.gradients(pool[-1], inputs[: seed % 3])]
    outputs = {f"y{i}": y for i, y in enumerate(results)}
    program = graph.compile(**outputs)
    arrays = [np.random.default_rng(seed).normal(size=x.shape).astype(x.dtype) for x in inputs]
    expected = list(node_by_node(graph, zip(inputs, arrays, strict=True), outputs).values())
    runner = runner_of(program.definition)
    for order in "CFC":
        given = [array.copy(order) for array in arrays]
        actual = program.run(*given)
        assert all(map(np.array_equal, given, arrays))
        for first, second in itertools.combinations([*actual, *given], 2):
            assert not np.may_share_memory(first, second)
        written = [np.empty_like(y, order=order) for y in expected]
        for slot, array in enumerate(given):
            alike = [
                i for i, y in enumerate(written) if (y.shape, y.dtype) == (array.shape, array.dtype)
            ]
            if alike and runner.may_reuse(alike[0], slot):
                written[alike[0]] = array
        runner(tuple(given), tuple(written))
        for name, first, second, wanted in zip(outputs, actual, written, expected, strict=True):
            assert_same_bits(first, wanted, name)
            assert_same_bits(second, wanted, name)

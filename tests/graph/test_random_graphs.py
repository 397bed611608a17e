"""Compiled programs against node-by-node execution, and gradients against PyTorch's."""

import functools
import itertools
import operator
import random
from types import SimpleNamespace

import numpy as np
import pytest
from random_graphs import assert_same_bits, grow, node_by_node, random_arrays, random_graph

from nnc.graph.passes import fuse

DTYPES = [["float32"], ["float64"], ["float16"], ["bfloat16"], ["float16", "float32", "float64"]]
SIZES = [(3, 5), (1, 4), (4, 1), (1, 1), (2, 0), (130, 140)]


@pytest.mark.parametrize("dtypes", DTYPES, ids="-".join)
@pytest.mark.parametrize("seed", range(30))
def test_a_program_gives_the_bits_of_its_nodes(seed, dtypes, monkeypatch):
    if seed % 4 == 3:  # as in far larger graphs, groups fill up and split
        monkeypatch.setattr(fuse, "_MOST_LARGE_TEMPORARIES", 1)
    graph, inputs, pool = random_graph(seed, dtypes, count=4 + seed)
    rng = random.Random(seed)
    wrt = [*inputs.values(), rng.choice(pool)]
    weights = pool[-1] if seed % 3 == 0 else None
    results = [pool[-1], *rng.choices(pool, k=2), *graph.gradients(pool[-1], wrt, weights)]
    outputs = {f"y{i}": symbol for i, symbol in enumerate(rng.sample(results, rng.randint(1, 7)))}
    program = graph.compile(**outputs)
    indexes_rows = any(node.command.indices for node in graph.nodes)
    for n, m in filter(all, SIZES) if indexes_rows else SIZES:
        arrays = random_arrays(inputs, {"n": n, "m": m}, seed)
        if seed % 2:
            arrays["a"] = arrays["a"].T.copy().T
        kept = {name: array.copy() for name, array in arrays.items()}
        actual = program(**arrays)
        expected = node_by_node(graph, [(inputs[k], kept[k]) for k in inputs], outputs)
        assert list(actual) == list(outputs)
        for name in outputs:
            assert_same_bits(actual[name], expected[name], (name, n, m))
        for name in arrays:
            assert_same_bits(arrays[name], kept[name])
        for first, second in itertools.combinations([*actual.values(), *arrays.values()], 2):
            assert not np.may_share_memory(first, second)


def _torch_functions(torch):
    def scatter_update(x, rows, updates):
        y = x.clone()
        for row in rows:
            y[row] = updates[0]
        return y

    def scatter_add(x, rows, updates):
        y = x.clone()
        for row in rows:
            y[row] = y[row] + updates[0]
        return y

    return SimpleNamespace(
        ewexp=torch.exp,
        ewlog=torch.log,
        ewsqrt=torch.sqrt,
        ewsum=lambda *x: functools.reduce(operator.add, x),
        ewprod=lambda *x: functools.reduce(operator.mul, x),
        ewdiv=lambda _, x: 1 / x,
        size=lambda x, dtype: x.numel(),
        broadcast_to=lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape)),
        reduce_sum=lambda x, axes, keepdims: x.sum(axes, keepdim=keepdims) if axes else x,
        scatter_update=scatter_update,
        scatter_add=scatter_add,
    )


@pytest.mark.parametrize("seed", range(60))
def test_gradients_agree_with_pytorch(seed):
    torch = pytest.importorskip("torch")
    graph, inputs, pool = random_graph(seed, ["float64"])
    y = pool[-1] + pool[-2] * pool[-3]
    program = graph.compile(
        y=y, **dict(zip(["da", "db", "dc"], graph.gradients(y, inputs.values()), strict=True))
    )
    for n, m in SIZES[:4]:
        arrays = random_arrays(inputs, {"n": n, "m": m}, seed)
        leaves = [torch.tensor(array, requires_grad=True) for array in arrays.values()]
        values = grow(_torch_functions(torch), list(leaves), seed, len(pool) - 3)
        total = values[-1] + values[-2] * values[-3]
        gradients = torch.autograd.grad(total.sum(), leaves, materialize_grads=True)
        for ours, theirs in zip(program(**arrays).values(), [total, *gradients], strict=True):
            expected = theirs.detach().numpy()
            np.testing.assert_allclose(ours, expected, rtol=1e-11, atol=1e-12, strict=True)

"""Holds a function of nnc's commands against the same function in PyTorch, to second order."""

import numpy as np
import pytest

import nnc


def derivatives(function, arrays, seed, directions):
    """y, the gradients of `sum(seed * y)`, their derivatives along `directions`, and y's."""
    graph = nnc.Graph()
    symbols = [graph.input(f"x{i}", array.shape, array.dtype) for i, array in enumerate(arrays)]
    weights = graph.input("seed", seed.shape, seed.dtype)
    y = function(*symbols)
    first = graph.gradients(y, symbols, seed=weights)
    along = nnc.ewsum(*(nnc.reduce_sum(d * v) for d, v in zip(first, directions, strict=True)))
    (tangent,) = graph.jvp([y], symbols, [graph.constant(v) for v in directions])
    results = [y, *first, *graph.gradients(along, [*symbols, weights]), tangent]
    program = graph.compile(**{f"y{i}": result for i, result in enumerate(results)})
    return list(program(seed=seed, **{f"x{i}": array for i, array in enumerate(arrays)}).values())


def assert_like_pytorch(function, peer, *arrays):
    """`peer` takes the module `torch`, then the tensors. The arrays are float64."""
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    y = peer(torch, *tensors)
    seed = np.asarray(rng.normal(size=y.shape))
    directions = [np.asarray(rng.normal(size=array.shape)) for array in arrays]
    weights = torch.tensor(seed, requires_grad=True)
    first = torch.autograd.grad(y, tensors, weights, create_graph=True)
    along = sum((d * torch.tensor(v)).sum() for d, v in zip(first, directions, strict=True))
    second = torch.autograd.grad(along, [*tensors, weights], materialize_grads=True)
    found = derivatives(function, arrays, seed, directions)
    for actual, expected in zip(found, [y, *first, *second, second[-1]], strict=True):
        np.testing.assert_allclose(actual, expected.detach().numpy(), 1e-12, 1e-13, strict=True)

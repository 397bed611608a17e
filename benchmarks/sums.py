"""Broadcasts, reductions and scatters against the faster of NumPy and PyTorch."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import nnc
from benchmarks.agreement import for_positive_terms
from benchmarks.cases import Call, Case, Contest
from benchmarks.operands import array
from benchmarks.peers import to_torch

Calls = dict[str, Call]

ELEMENTS = (600, 60_000, 6_000_000)
DTYPES = ("float32", "float64", "float16")


def _broadcast(shape: tuple[int, ...], other: tuple[int, ...] | None, dtype: str) -> Calls:
    a, b = array(shape, dtype), 1.25 if other is None else array(other, dtype, 1)
    return {
        "nnc": partial(nnc.ewprod, a, b),
        "NumPy": partial(np.multiply, a, b),
        "PyTorch": partial(torch.mul, to_torch(a), b if other is None else to_torch(b)),
    }


def _numpy_sum(x: Any, axis: int | None, keepdims: bool = False) -> Any:
    if x.dtype != np.float16:
        return np.add.reduce(x, axis, keepdims=keepdims)
    return np.add.reduce(x, axis, np.float32, keepdims=keepdims).astype(np.float16)


def _reduction(shape: tuple[int, ...], axis: int | None, transposed: bool, dtype: str) -> Calls:
    x = (array(shape, "float64") / max(shape)).astype(dtype)
    x = np.asfortranarray(x) if transposed else x
    return {
        "nnc": partial(nnc.reduce_sum, x, axis),
        "NumPy": partial(_numpy_sum, x, axis),
        "PyTorch": partial(torch.sum, to_torch(x), axis),
    }


def _gradient(shape: tuple[int, int], axis: int, dtype: str) -> Calls:
    g, x = (array(shape, "float64") / max(shape)).astype(dtype), array(shape, dtype, 1)
    w = array((1, shape[1]) if axis == 0 else (shape[0], 1), dtype, 2)
    tg, tx, tw = map(to_torch, (g, x, w))
    return {
        "nnc": partial(nnc.execute, "ewprod_backward", [g, x, w, g]),
        "NumPy": lambda: (g * w, _numpy_sum(g * x, axis, True)),
        "PyTorch": lambda: (tg * tw, (tg * tx).sum(axis, keepdim=True)),
    }


def _scatter(count: int, row: tuple[int, ...], adds: bool, dtype: str) -> Calls:
    rows = max(count // 4, 1)
    indices = np.random.default_rng(3).integers(0, rows, count)
    if not adds:  # the peers do not promise which duplicate wins
        rows, indices = count, np.random.default_rng(3).permutation(count)
    updates = array((count, *row), dtype)
    ours, theirs, tensor = (array((rows, *row), dtype, 1) for _ in range(3))
    method = torch.Tensor.index_add_ if adds else torch.Tensor.index_copy_
    numpy_scatter = partial(np.add.at, theirs) if adds else theirs.__setitem__

    def with_numpy() -> Any:
        numpy_scatter(indices, updates)
        return theirs

    function = nnc.scatter_add if adds else nnc.scatter_update
    return {
        "nnc": partial(function, ours, indices, updates, out=ours),
        "NumPy": with_numpy,
        "PyTorch": partial(method, to_torch(tensor), 0, to_torch(indices), to_torch(updates)),
    }


def _kinds(elements: int) -> Iterator[tuple[str, Callable[[str], Calls]]]:
    yield "scalar broadcast", partial(_broadcast, (elements,), None)
    yield "sum of all", partial(_reduction, (elements,), None, False)
    for width in (3, 20, 300):
        shape = elements // width, width
        yield f"row broadcast, width {width}", partial(_broadcast, shape, (width,))
        yield f"column broadcast, width {width}", partial(_broadcast, shape, (shape[0], 1))
        for axis in (0, 1):
            yield f"sum over axis {axis}, width {width}", partial(_reduction, shape, axis, False)
            name = f"{('row', 'column')[axis]} broadcast gradient, width {width}"
            yield name, partial(_gradient, shape, axis)
    wide = elements // 300, 300
    yield "sum of all, transposed", partial(_reduction, wide, None, True)
    yield "sum over the middle axis", partial(_reduction, (elements // 200, 20, 10), 1, False)
    for adds, name in ((True, "scatter_add"), (False, "scatter_update")):
        yield f"{name} of scalars", partial(_scatter, elements, (), adds)
        for width in (3, 100):
            rows = partial(_scatter, elements // width, (width,), adds)
            yield f"{name} of rows, width {width}", rows


def _contests(make_calls: Callable[[str], Calls], dtype: str) -> Iterator[Contest]:
    calls = make_calls(dtype)
    yield Contest("", calls.pop("nnc"), lambda: calls, for_positive_terms(dtype))


def cases() -> Iterator[Case]:
    """Each kind of work, at each size and in each type."""
    for elements in ELEMENTS:
        for name, make_calls in _kinds(elements):
            for dtype in DTYPES:
                make = partial(_contests, make_calls, dtype)
                yield Case(f"{name}, {dtype}", f"{elements:,}", make)

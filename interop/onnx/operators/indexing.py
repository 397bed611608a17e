"""Gathers and scatters. Those with several indices for an element work on flattened axes."""

# The functions of `ops` have no types.
# mypy: no-warn-return-any

import math
from collections.abc import Sequence
from typing import Any

from ....graph.symbols import Symbol
from ....registry.catalog import ops
from ....registry.errors import FormatError, ShapeError
from ..values import quoted
from .movement import positions
from .table import Operator, Table, from_front, require_shape, require_sizes

SCATTERS = {"none": "scatter_update", "add": "scatter_add", "mul": "scatter_mul"}
"""The command for each value of the attribute `reduction`."""

TABLE = Table(Gather=Operator(lambda x, indices, axis: ops.index_select(x, indices, axis=axis)))


@TABLE.add("GatherElements")
def gather_elements(x: Symbol, indices: Symbol, axis: int) -> Symbol:
    return ops.index_select(_rows(x, x.ndim), _element_offsets(x, indices, axis), axis=0)


@TABLE.add("GatherND")
def gather_nd(x: Symbol, indices: Symbol, batch_dims: int = 0) -> Symbol:
    if not 0 <= batch_dims < indices.ndim:
        raise ShapeError(f"indices of rank {indices.ndim} have no {batch_dims} batch dimensions")
    require_shape("indices", indices, x.shape[:batch_dims] + indices.shape[batch_dims:])
    batches = [_coordinate(indices, axis, indices.ndim - 1) for axis in range(batch_dims)]
    coordinates = batches + _columns(indices, x.ndim - batch_dims)
    return ops.index_select(_rows(x, len(coordinates)), _offsets(x, coordinates), axis=0)


@TABLE.add("ScatterElements")
def scatter_elements(
    x: Symbol, indices: Symbol, updates: Symbol, axis: int, reduction: str = "none"
) -> Symbol:
    require_shape("updates", updates, indices.shape)
    y = _scatter(reduction)(_rows(x, x.ndim), _element_offsets(x, indices, axis), updates)
    return ops.reshape(y, shape=x.shape)


@TABLE.add("ScatterND")
def scatter_nd(x: Symbol, indices: Symbol, updates: Symbol, reduction: str = "none") -> Symbol:
    scatter, columns = _scatter(reduction), _columns(indices, x.ndim)
    require_shape("updates", updates, indices.shape[:-1] + x.shape[len(columns) :])
    if len(columns) == 1:
        return scatter(x, columns[0], updates)
    y = scatter(_rows(x, len(columns)), _offsets(x, columns), updates)
    return ops.reshape(y, shape=x.shape)


def _scatter(reduction: str) -> Any:
    if reduction not in SCATTERS:
        raise FormatError(f"nnc has the reductions none, add and mul, but not {quoted(reduction)}")
    return getattr(ops, SCATTERS[reduction])


def _rows(x: Symbol, count: int) -> Symbol:
    """`x` with its first `count` axes made one."""
    return ops.reshape(x, shape=(math.prod(x.shape[:count]), *x.shape[count:]))


def _columns(indices: Symbol, most: int) -> list[Symbol]:
    """The index for each axis, from the last axis of `indices`."""
    require_sizes(*indices.shape[-1:])
    count: Any = indices.shape[-1] if indices.ndim else 0
    if not 1 <= count <= most:
        raise ShapeError(f"indices of shape {indices.shape} must end in a size from 1 to {most}")
    parts = [ops.slice(indices, starts=[i], ends=[i + 1], axes=[-1]) for i in range(count)]
    return [ops.reshape(x, shape=indices.shape[:-1]) for x in (parts if count > 1 else [indices])]


def _coordinate(x: Symbol, axis: int, rank: int) -> Symbol:
    """Each element's position along one axis of `x`, shaped to broadcast at that rank."""
    shape = (x.shape[axis],) + (1,) * (rank - axis - 1)
    return ops.reshape(positions(x.graph, x.shape[axis]), shape=shape)


def _element_offsets(x: Symbol, indices: Symbol, axis: int) -> Symbol:
    if indices.ndim != x.ndim:
        raise ShapeError(f"indices have rank {indices.ndim}, but the data has {x.ndim}")
    along = from_front(axis, x.ndim)
    return _offsets(
        x, [indices if i == along else _coordinate(indices, i, x.ndim) for i in range(x.ndim)]
    )


def _offsets(x: Symbol, coordinates: Sequence[Symbol]) -> Symbol:
    """Positions in the flattened first axes of `x`. Looking each one up checks its own range."""
    sizes = x.shape[: len(coordinates)]
    terms = [
        ops.index_select(positions(x.graph, size) * math.prod(sizes[i + 1 :]), index, axis=0)
        for i, (size, index) in enumerate(zip(sizes, coordinates, strict=True))
    ]
    return ops.ewsum(*terms)

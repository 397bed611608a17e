"""Scatters on arrays of any layout and type, in pieces that the loops can take."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nnc.registry.dtypes import FLOATS, promote_all
from nnc.registry.errors import IndexRangeError
from nnc.runtime.buffers import empty
from nnc.runtime.copying import as_dense, copy_into
from nnc.runtime.levels import Target
from nnc.runtime.tensors import Array, dtype_of

LOOPS = "nnc.commands.scatter.row_loops"
PIECE = 1 << 17
"""The most elements that are converted or gathered at a time, unless one row has more."""


def pieces(shape: tuple[int, ...], most: int) -> Iterator[tuple[Any, ...]]:
    """Indexes that cut an array, in C order, into views of up to `most` elements."""
    if math.prod(shape) <= most:
        yield (...,)
        return
    inner = math.prod(shape[1:])
    if inner <= most:
        step = most // inner
        yield from ((slice(start, start + step),) for start in range(0, shape[0], step))
        return
    for first in range(shape[0]):
        yield from ((slice(first, first + 1), *rest) for rest in pieces(shape[1:], most))


def dense_indices(indices: Array, target: Target) -> Array:
    """Indices as the loops take them."""
    return as_dense(indices, "int32" if dtype_of(indices) == "int32" else "int64", target)


def check_indices(indices: Array, rows: int, target: Target) -> None:
    """Refuse an index that names no row."""
    loops = target.load(LOOPS)
    for piece in pieces(indices.shape, PIECE):
        part = indices[piece]
        # Read as signed, a huge unsigned index would count from the end.
        huge = dtype_of(part) == "uint64" and part.size and int(part.max()) >= rows
        if huge or not loops.within(dense_indices(part, target), rows, target.threaded):
            index = int(part.max()) if int(part.max()) >= rows else int(part.min())
            raise IndexRangeError(f"input indices holds {index}, but there are {rows} rows")


def working_type(operation: str, dtype: str, updates: str) -> str:
    """The type in which rows of `dtype` accumulate, before they are rounded once."""
    if operation == "replace" or dtype not in FLOATS:
        return dtype
    return promote_all([dtype, updates, "float32"])


def scatter_in_place(
    operation: str, output: Array, indices: Array, updates: Array, target: Target
) -> None:
    """Apply updates to the rows of `output`. The indices are checked already."""
    if not (output.size and indices.size):
        return
    loops, dtype = target.load(LOOPS), dtype_of(output)
    working = working_type(operation, dtype, dtype_of(updates))
    rows, touched = output, None
    if working != dtype or not loops.takes_target(output):
        # The rows need a copy to work in: only those that are hit, if they are few.
        if 4 * indices.size < len(output):
            named = dense_indices(indices, target).astype(np.int64) % len(output)
            touched, renumbered = np.unique(named, return_inverse=True)
            rows, indices = output[touched], renumbered.reshape(indices.shape)
        rows = as_dense(rows, working, target)

    row_shape = output.shape[1:]
    one_row = math.prod(updates.shape[: max(updates.ndim - len(row_shape), 0)]) == 1
    if one_row:
        updates = copy_into(empty(row_shape, working), updates, target)
    else:
        updates = np.broadcast_to(updates, indices.shape + row_shape)
    ready = one_row or (dtype_of(updates) == working and loops.is_dense(updates))
    most = PIECE if ready else max(PIECE // math.prod(row_shape), 1)
    for piece in pieces(indices.shape, most):
        part = updates if one_row else updates[piece]
        if not ready:
            part = copy_into(empty(part.shape, working), part, target)
        chosen = dense_indices(indices[piece], target)
        loops.scatter(loops.OPERATIONS[operation], rows, chosen, part, target.threaded)

    if touched is not None:
        output[touched] = as_dense(rows, dtype, target)
    elif rows is not output:
        copy_into(output, rows, target)

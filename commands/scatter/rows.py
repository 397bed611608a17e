"""Scatters on arrays of any layout and type, in pieces that the loops can take."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ...registry.dtypes import FLOATS, promote_all
from ...registry.errors import IndexRangeError
from ...runtime.cpu.buffers import empty
from ...runtime.cpu.copying import as_dense, copy_into
from ...runtime.cpu.levels import Target
from ...runtime.tensors import Array, dtype_of

LOOPS = "nnc.commands.scatter.row_loops"
PIECE = 1 << 17
"""The most elements that are converted or gathered at a time, unless one row has more."""
_SMALLEST_BAND = 1 << 21
_BANDS = 8
"""Each band of a working copy takes a walk over the indices, so a large target has few."""
_WIDE_ROW = 256

_Batch = tuple[Array, Array]
"""Indices and their updates."""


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
    dtype, row = dtype_of(output), math.prod(output.shape[1:])
    working = working_type(operation, dtype, dtype_of(updates))
    if working == dtype and target.load(LOOPS).takes_target(output):
        _apply(operation, output, indices, updates, target)
    # Otherwise the rows need a copy to work in. Finding one that is hit costs some 8 elements.
    elif _BANDS * indices.size * (row + 8) < output.size:
        named = dense_indices(indices, target).astype(np.int64) % len(output)
        touched, renumbered = np.unique(named, return_inverse=True)
        rows = as_dense(output[touched], working, target)
        _apply(operation, rows, renumbered.reshape(indices.shape), updates, target)
        output[touched] = as_dense(rows, dtype, target)
    else:
        for band, batches in _bands(output, indices, updates, target):
            rows = copy_into(empty(band.shape, working), band, target)
            for batch in batches:
                _apply(operation, rows, *batch, target)
            copy_into(band, rows, target)
            del rows  # before the next one is made


def _bands(
    output: Array, indices: Array, updates: Array, target: Target
) -> Iterator[tuple[Array, Iterable[_Batch]]]:
    """Views that cover `output`, each with the updates that land in it."""
    most, row_shape = max(_SMALLEST_BAND, -(-output.size // _BANDS)), output.shape[1:]
    if output.size <= most:
        yield output, [(indices, updates)]
        return
    updates = np.broadcast_to(updates, indices.shape + row_shape)
    if math.prod(row_shape) >= _WIDE_ROW:
        whole = (slice(None),)
        for columns in pieces(row_shape, -(-most // len(output))):
            yield output[whole + columns], [(indices, updates[whole * indices.ndim + columns])]
        return
    step = -(-most // math.prod(row_shape))
    for low in range(0, len(output), step):
        batches = _landing_in(range(low, low + step), len(output), indices, updates, target)
        yield output[low : low + step], batches


def _landing_in(
    band: range, rows: int, indices: Array, updates: Array, target: Target
) -> Iterator[_Batch]:
    """The updates of some of the rows, in order, with indices that count from the first."""
    row_shape = updates.shape[indices.ndim :]
    # Of so many indices, the band gets about a piece of updates.
    for piece in pieces(indices.shape, min(PIECE, _BANDS * PIECE // math.prod(row_shape))):
        part = dense_indices(indices[piece], target)
        named, positions = target.load(LOOPS).among(part, rows, band.start, band.stop)
        if named.size:
            yield named - band.start, updates[piece].reshape(-1, *row_shape)[positions]


def _apply(operation: str, rows: Array, indices: Array, updates: Array, target: Target) -> None:
    """Update rows that the loops take as they lie."""
    loops, working, row_shape = target.load(LOOPS), dtype_of(rows), rows.shape[1:]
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

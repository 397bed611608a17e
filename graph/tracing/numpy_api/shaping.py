"""NumPy's functions that move elements."""

import itertools
import operator
from typing import Any

import numpy as np

from ....registry.catalog import ops
from ....registry.errors import ArgumentError, DTypeError, ShapeError
from ....registry.shapes import broadcast_shapes, pad_shape
from ..refusals import refusal
from .functions import ViewOf, implements, unsupported
from .operands import (
    Tensor,
    Tensors,
    along,
    as_count,
    as_operand,
    as_symbol,
    axes_of,
    axis_of,
    converted,
    is_traced,
    known,
    permuted,
    positions,
    product,
    reshaped,
    shape_of,
    stored,
    stretched,
    type_name,
)


@implements(np.reshape, view=True)
def reshape(a: Tensor, shape: Any, order: Any = "C") -> Any:
    return reshaped(a, shape_of(shape))


@implements(np.ravel, view=True)
def ravel(a: Tensor, order: Any = "C") -> Any:
    return reshaped(a, [product(a.shape)])


@implements(np.transpose, view=True)
def transpose(a: Tensor, axes: Any = None) -> Any:
    return permuted(a, range(a.ndim)[::-1] if axes is None else axes_of(axes, a.ndim))


@implements(np.swapaxes, view=True)
def swapaxes(a: Tensor, axis1: Any, axis2: Any) -> Any:
    first, second = axis_of(axis1, a.ndim), axis_of(axis2, a.ndim)
    return permuted(a, [{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


@implements(np.matrix_transpose, np.linalg.matrix_transpose, view=True)
def matrix_transpose(x: Tensor) -> Any:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis, view=True)
def moveaxis(a: Tensor, source: Any, destination: Any) -> Any:
    sources, places = axes_of(source, a.ndim), axes_of(destination, a.ndim)
    if len(sources) != len(places):
        raise refusal("numpy.moveaxis needs a destination for each source", ShapeError)
    order = [axis for axis in range(a.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return permuted(a, order)


@implements(np.squeeze, view=True)
def squeeze(a: Tensor, axis: Any = None) -> Any:
    if axis is None:
        axis = [i for i, size in enumerate(a.shape) if known(size, "squeeze without axis=") == 1]
    dropped = axes_of(axis, a.ndim)
    if any(isinstance(a.shape[i], int) and a.shape[i] != 1 for i in dropped):
        raise refusal(f"axis {axis} of shape {a.shape} does not have size 1", ShapeError)
    return reshaped(a, [size for i, size in enumerate(a.shape) if i not in dropped])


@implements(np.expand_dims, view=True)
def expand_dims(a: Tensor, axis: Any) -> Any:
    rank = a.ndim + len(shape_of(axis))
    added, sizes = axes_of(axis, rank), iter(a.shape)
    return reshaped(a, [1 if i in added else next(sizes) for i in range(rank)])


def _with_rank(a: Tensor, rank: int) -> Any:
    if rank == 3 and a.ndim in (1, 2):
        return np.reshape(a, (*pad_shape(a.shape, 2), 1))
    return np.reshape(a, pad_shape(a.shape, rank))


def _at_least(rank: int) -> Any:
    def implementation(*arys: Tensor) -> Any:
        results = tuple(_with_rank(a, rank) for a in arys)
        return results[0] if len(results) == 1 else results

    return implementation


for _rank, _function in enumerate((np.atleast_1d, np.atleast_2d, np.atleast_3d), 1):
    implements(_function, view=True)(_at_least(_rank))


@implements(np.broadcast_to, view=True)
def broadcast_to(array: Tensor, shape: Any) -> Any:
    return stretched(array, shape_of(shape))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Tensor) -> Any:
    shape: Any = ()
    for a in args:
        shape = broadcast_shapes(shape, a.shape)
        if shape is None:
            raise refusal(f"the shapes {[a.shape for a in args]} do not broadcast", ShapeError)
    return tuple(np.broadcast_to(a, shape) for a in args)


@implements(np.meshgrid)
def meshgrid(*xi: Tensor, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise refusal('numpy.meshgrid takes the indexing "xy" or "ij"', ArgumentError)
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids = [
        reshaped(x, [x.size if i == axis else 1 for i in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    return tuple(grid.copy() for grid in (grids if sparse else broadcast_arrays(*grids)))


@implements(np.concatenate)
def concatenate(
    arrays: Tensors, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = None
) -> Any:
    if axis is None:
        arrays, axis = [ravel(a) for a in arrays], 0
    if dtype is not None and not all(np.can_cast(a.dtype, dtype, "same_kind") for a in arrays):
        raise refusal(f"joining into {type_name(dtype)} would change a kind of type", DTypeError)
    return ops.concat(*[converted(a, dtype) for a in arrays], axis=operator.index(axis))


@implements(np.stack)
def stack(
    arrays: Tensors, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = None
) -> Any:
    return concatenate([expand_dims(a, axis) for a in arrays], axis, dtype=dtype)


@implements(np.hstack)
def hstack(tup: Tensors, *, dtype: Any = None, casting: Any = None) -> Any:
    return concatenate([_with_rank(a, 1) for a in tup], int(tup[0].ndim > 1), dtype=dtype)


@implements(np.vstack)
def vstack(tup: Tensors, *, dtype: Any = None, casting: Any = None) -> Any:
    return concatenate([_with_rank(a, 2) for a in tup], 0, dtype=dtype)


@implements(np.dstack)
def dstack(tup: Tensors) -> Any:
    return concatenate([_with_rank(a, 3) for a in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Tensors) -> Any:
    return concatenate([a if a.ndim > 1 else reshaped(a, (a.size, 1)) for a in tup], 1)


@implements(np.append)
def append(arr: Tensor, values: Tensor, axis: Any = None) -> Any:
    return concatenate([arr, values], axis)


@implements(np.array_split)
def array_split(ary: Tensor, indices_or_sections: Any, axis: Any = 0) -> Any:
    axis = axis_of(axis, ary.ndim)
    if np.iterable(indices_or_sections):
        cuts = shape_of(indices_or_sections)
    else:
        count = _sections(indices_or_sections)
        each, longer = divmod(known(ary.shape[axis], "numpy.array_split"), count)
        cuts = tuple(part * each + min(part, longer) for part in range(1, count))
    return [along(ary, axis, *ends) for ends in itertools.pairwise((0, *cuts, None))]


@implements(np.split)
def split(ary: Tensor, indices_or_sections: Any, axis: Any = 0) -> Any:
    if not np.iterable(indices_or_sections):
        size = known(ary.shape[axis_of(axis, ary.ndim)], "numpy.split")
        if size % _sections(indices_or_sections):
            raise refusal(f"{size} does not split into {indices_or_sections} parts", ShapeError)
    return array_split(ary, indices_or_sections, axis)


def _sections(count: Any) -> int:
    if operator.index(count) < 1:
        raise refusal("an array splits into one part or more", ArgumentError)
    return operator.index(count)


@implements(np.hsplit)
def hsplit(ary: Tensor, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, int(ary.ndim > 1))


@implements(np.vsplit)
def vsplit(ary: Tensor, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 0)


@implements(np.unstack)
def unstack(x: Tensor, *, axis: Any = 0) -> Any:
    axis = axis_of(axis, x.ndim)
    return tuple(x[(slice(None),) * axis + (i,)] for i in range(known(x.shape[axis], "unstack")))


@implements(np.tile)
def tile(A: Tensor, reps: Any) -> Any:
    rank = max(A.ndim, len(shape_of(reps)))
    pairs = list(zip(pad_shape(shape_of(reps), rank), pad_shape(A.shape, rank), strict=True))
    spaced = reshaped(A, [each for _, size in pairs for each in (1, size)])
    copies = stretched(spaced, tuple(itertools.chain(*pairs)))
    return reshaped(copies, map(product, pairs))


@implements(np.repeat)
def repeat(a: Tensor, repeats: Any, axis: Any = None) -> Any:
    a, axis = (ravel(a), 0) if axis is None else (a, axis_of(axis, a.ndim))
    before, size, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    if np.iterable(repeats):
        return ops.index_select(a, np.repeat(positions(size, a), shape_of(repeats)), axis=axis)
    count = operator.index(repeats)
    copies = stretched(expand_dims(a, axis + 1), (*before, size, count, *after))
    return reshaped(copies, (*before, size * count, *after))


@implements(np.roll)
def roll(a: Tensor, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return reshaped(roll(ravel(a), shift, 0), a.shape)
    for step, each in np.broadcast(shape_of(shift), shape_of(axis)):
        each = axis_of(each, a.ndim)
        size = a.shape[each]
        if not isinstance(size, int):
            a = ops.index_select(a, (positions(size, a) - int(step)) % as_count(size, a), axis=each)
        elif size and (cut := -int(step) % size):
            a = ops.concat(along(a, each, cut, None), along(a, each, None, cut), axis=each)
    return a


@implements(np.flip, view=True)
def flip(m: Tensor, axis: Any = None) -> Any:
    axes = axes_of(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else None) for i in range(m.ndim))]


@implements(np.flipud, view=True)
def flipud(m: Tensor) -> Any:
    return flip(m, 0)


@implements(np.fliplr, view=True)
def fliplr(m: Tensor) -> Any:
    return flip(m, 1)


@implements(np.rot90, view=True)
def rot90(m: Tensor, k: Any = 1, axes: Any = (0, 1)) -> Any:
    first, second = axes_of(axes, m.ndim)
    turns = operator.index(k) % 4
    flipped = flip(m, [(), (second,), (first, second), (first,)][turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


@implements(np.pad)
def pad(array: Tensor, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    pairs = np.broadcast_to(pad_width, (array.ndim, 2))
    if pairs.dtype.kind not in "iu" or (pairs < 0).any():
        raise refusal("numpy.pad takes widths that are integers from 0 up", ArgumentError)
    widths = [(int(before), int(after)) for before, after in pairs]
    if mode == "symmetric":
        for axis, width in enumerate(widths):
            places = np.pad(np.arange(known(array.shape[axis], "numpy.pad")), width, mode)
            array = ops.index_select(array, places, axis=axis)
        return array
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise unsupported(f"numpy.pad with the mode {mode!r}")
    if type(constant_values) is int or mode != "constant":
        return ops.pad(array, pads=tuple(widths), mode=mode, value=constant_values)
    values = converted(as_symbol(constant_values, array), array.dtype)
    for axis, (width, ends) in enumerate(zip(widths, stretched(values, pairs.shape), strict=True)):
        before, after = [
            stretched(value, (*array.shape[:axis], size, *array.shape[axis + 1 :]))
            for size, value in zip(width, ends, strict=True)
        ]
        array = ops.concat(before, array, after, axis=axis)
    return array


@implements(np.take)
def take(a: Tensor, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    a, axis = (ravel(a), 0) if axis is None else (a, axis_of(axis, a.ndim))
    if mode not in ("raise", "wrap", "clip"):
        raise refusal('numpy.take has the modes "raise", "wrap" and "clip"', ArgumentError)
    if mode != "raise":
        size, indices = as_count(a.shape[axis], a), converted(as_symbol(indices, a), "int64")
        indices = indices % size if mode == "wrap" else np.clip(indices, 0, size - 1)
    return ops.index_select(a, as_operand(indices) if is_traced(indices) else indices, axis=axis)


@implements(np.take_along_axis)
def take_along_axis(arr: Tensor, indices: Tensor, axis: Any = -1) -> Any:
    arr, axis = (ravel(arr), 0) if axis is None else (arr, axis_of(axis, arr.ndim))
    if indices.ndim != arr.ndim or indices.dtype == "bool":
        raise refusal("take_along_axis needs integer indices of the array's rank", ShapeError)
    key = [
        indices if i == axis else positions(size, arr).reshape((size,) + (1,) * (arr.ndim - i - 1))
        for i, size in enumerate(arr.shape)
    ]
    return arr[tuple(key)]


@implements(np.lib.stride_tricks.sliding_window_view, view=True)
def sliding_window_view(x: Tensor, window_shape: Any, axis: Any = None) -> Any:
    axes = range(x.ndim) if axis is None else [axis_of(each, x.ndim) for each in shape_of(axis)]
    if len(axes) != len(shape_of(window_shape)):
        raise refusal("a sliding window needs a size for each of its axes", ShapeError)
    for each, width in zip(axes, shape_of(window_shape), strict=True):
        places = np.arange(known(x.shape[each], "a sliding window"))
        windows = np.lib.stride_tricks.sliding_window_view(places, width)
        x = moveaxis(ops.index_select(x, windows, axis=each), each + 1, -1)
    return x


@implements(np.delete)
def delete(arr: Tensor, obj: Any, axis: Any = None) -> Any:
    size = arr.size if axis is None else arr.shape[axis_of(axis, arr.ndim)]
    return take(arr, np.delete(np.arange(known(size, "numpy.delete")), obj), axis)


@implements(np.insert)
def insert(arr: Tensor, obj: Any, values: Any, axis: Any = None) -> Any:
    """NumPy places the elements' positions, and one gather follows them."""
    values = stored(values, arr.spec.dtype, arr)
    size, added = (known(a.size, "numpy.insert") for a in (arr, values))
    new = np.arange(size, size + added).reshape(values.shape)
    places = np.insert(np.arange(size).reshape(arr.shape), obj, new, axis)
    return ops.index_select(ops.concat(ravel(arr), ravel(values)), places)


@implements(np.block)
def block(arrays: Any) -> Any:
    leaves, depths = zip(*_blocks_in(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise refusal("numpy.block takes lists that are all nested equally deep", ArgumentError)
    beside = next(filter(is_traced, leaves))
    rank = max(depths[0], *(as_symbol(leaf, beside).ndim for leaf in leaves))

    def joined(item: Any, axis: int) -> Any:
        if isinstance(item, list):
            return ops.concat(*[joined(part, axis + 1) for part in item], axis=axis)
        leaf = as_symbol(item, beside)
        return reshaped(leaf, pad_shape(leaf.shape, rank))

    return joined(arrays, -depths[0])


def _blocks_in(item: Any, depth: int) -> list[tuple[Any, int]]:
    if not isinstance(item, list):
        return [(item, depth)]
    return [found for part in item for found in _blocks_in(part, depth + 1)]


@implements(np.diagonal, view=True)
def diagonal(a: Tensor, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    a, offset = moveaxis(a, (axis1, axis2), (-2, -1)), operator.index(offset)
    a = a[..., max(-offset, 0) :, max(offset, 0) :]
    rows, columns = a.shape[-2:]
    if rows != columns:
        rows = min(known(size, "a diagonal") for size in (rows, columns))
    return reshaped(a[..., :rows, :rows], (*a.shape[:-2], rows * rows))[..., :: rows + 1].copy()


@implements(np.diag)
def diag(v: Tensor, k: Any = 0) -> Any:
    if v.ndim == 2:
        return ViewOf(v, diagonal(v, k))
    if v.ndim != 1:
        raise refusal(f"numpy.diag takes one or two dimensions, not {v.ndim}", ShapeError)
    k = operator.index(k)
    v = ops.pad(v, pads=(max(k, 0), max(-k, 0))) if k else v
    return ops.where(_above_diagonal(v.shape * 2, v) == k, v, np.zeros((), v.dtype))


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Tensor) -> None:
    if not is_traced(a) or a.ndim != 2:
        raise unsupported("numpy.fill_diagonal of other than a traced matrix")
    places = np.arange(min(known(size, "a diagonal") for size in a.shape))
    a[places, places] = ravel(val)[places % known(val.size, "a diagonal")]


@implements(np.tril)
def tril(m: Tensor, k: Any = 0) -> Any:
    keep = _above_diagonal((m.shape * 2)[-2:], m) <= k
    return ops.where(keep, m, np.zeros((), m.dtype))


@implements(np.triu)
def triu(m: Tensor, k: Any = 0) -> Any:
    keep = _above_diagonal((m.shape * 2)[-2:], m) >= k
    return ops.where(keep, m, np.zeros((), m.dtype))


def _above_diagonal(shape: tuple[Any, ...], beside: Tensor) -> Any:
    """For each element of a matrix, its column less its row."""
    rows, columns = [as_symbol(positions(size, beside), beside) for size in shape]
    return columns - rows[:, None]

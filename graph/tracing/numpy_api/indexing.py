"""`symbol[key]` and `symbol[key] = value`, as NumPy means them."""

import operator
from typing import Any, NamedTuple

import numpy as np

from ....registry.catalog import ops
from ....registry.dtypes import INTEGERS
from ....registry.errors import IndexRangeError
from ....runtime.scalars import NumberConverter
from ....runtime.tensors import as_input
from ..numbers import TracedNumber
from ..refusals import refusal
from .operands import (
    as_count,
    as_operand,
    as_symbol,
    integer_of,
    is_traced,
    permuted,
    positions,
    product,
    reshaped,
    spec,
    stored,
    stretched,
    traced_in,
)

_ALL = slice(None)


class Key(NamedTuple):
    """An index, with its ellipsis and masks spelled out."""

    items: tuple[Any, ...]
    """None for a new axis. For each axis of the tensor, a slice, an int or integer indices."""
    is_basic: bool
    """It has no array of indices, so NumPy would give a view."""
    is_scattered: bool
    """Something separates the arrays of indices, so their axes go first."""


def parse(x: Any, key: Any) -> Key:
    """Check an index against the shape of `x`."""
    given = [_as_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    is_basic = all(item is None or item is ... or type(item) in (slice, int) for item in given)
    indexed = [i for i, item in enumerate(given) if type(item) is int or hasattr(item, "shape")]
    is_scattered = not is_basic and indexed[-1] - indexed[0] >= len(indexed)
    spare = x.ndim - sum(map(_axes_taken, given))
    ellipses = sum(item is ... for item in given)
    if spare < 0 or ellipses > 1:
        cause = "two ellipses" if ellipses > 1 else f"too many entries for {x.ndim} dimensions"
        raise refusal(f"the index has {cause}", IndexRangeError)
    items: list[Any] = []
    axis = 0
    for item in given if ellipses else [*given, ...]:
        taken = spare if item is ... else _axes_taken(item)
        if item is ...:
            items += [_ALL] * spare
        elif _is_mask(item):
            items += _true_positions(item, x.shape[axis : axis + taken])
        elif item is None or type(item) is slice or is_traced(item):
            items.append(item)
        else:
            items.append(_in_range(item, x.shape[axis], axis))
        axis += taken
    return Key(tuple(items), is_basic, is_scattered)


def get_item(x: Any, key: Key) -> Any:
    """The elements that a key picks."""
    by_axis = [item for item in key.items if item is not None]
    if key.is_basic and not _has_unchecked_int(x, by_axis):
        bounds = _bounds(by_axis)
        x = ops.slice(x, **bounds) if bounds["axes"] else x
        return reshaped(x, _with_new_axes(x.shape, key.items, keep_ints=False))
    bounds = _bounds([item if type(item) is slice else _ALL for item in by_axis])
    x = ops.slice(x, **bounds) if bounds["axes"] else x
    x = reshaped(x, _with_new_axes(x.shape, key.items, keep_ints=True))
    indices = {a: i for a, i in enumerate(key.items) if i is not None and type(i) is not slice}
    if len(indices) == 1 and not key.is_scattered:
        [(axis, index)] = indices.items()
        return ops.index_select(x, index, axis=axis)
    others = [axis for axis in range(x.ndim) if axis not in indices]
    first = 0 if key.is_scattered else min(indices)
    sizes = [x.shape[axis] for axis in indices]
    shape = [x.shape[axis] for axis in others]
    shape.insert(first, product(sizes))
    merged = reshaped(permuted(x, [*others[:first], *indices, *others[first:]]), shape)
    return ops.index_select(merged, _flat_index(x, list(indices.values()), sizes), axis=first)


def with_item(x: Any, key: Any, value: Any) -> Any:
    """A copy of `x` after `x[key] = value`."""
    is_list, value = isinstance(value, list | tuple | range), as_operand(value)
    convert = NumberConverter(x.spec.dtype, lambda: "the assigned value")
    if isinstance(value, int | float):
        kind = bool if x.spec.dtype == "bool" else int if x.spec.dtype in INTEGERS else type(value)
        value = convert(kind(value))
    elif is_list and not is_traced(value) and value.size and x.spec.dtype in INTEGERS:
        for extreme in (value.min(), value.max()):
            convert(int(extreme))  # as in NumPy, a list must fit where an array would wrap
    value = stored(value, x.spec.dtype, x)
    if is_traced(key) and _is_mask(as_operand(key)) and not value.ndim:
        mask = as_operand(key)
        if mask.shape != x.shape[: mask.ndim]:
            raise _mask_mismatch(mask.shape, x.shape[: mask.ndim])
        return ops.where(reshaped(mask, mask.shape + (1,) * (x.ndim - mask.ndim)), value, x)
    key = parse(x, key)
    by_axis = [item for item in key.items if item is not None]
    if not key.is_basic or _has_unchecked_int(x, by_axis):
        return scattered(ops.scatter_update, x, key, value)
    bounds = _bounds(by_axis)
    region = ops.slice(x, **bounds).shape if bounds["axes"] else x.shape
    value = _fitted(value, _with_new_axes(region, key.items, keep_ints=False))
    value = reshaped(value, region)
    return ops.slice_scatter(x, value, **bounds) if bounds["axes"] else value


def scattered(scatter: Any, x: Any, key: Key, updates: Any) -> Any:
    """A copy of `x` in which a scatter command has put `updates` where the key points."""
    first, *rest = key.items or (None,)
    if hasattr(first, "shape") and all(item is _ALL for item in rest):
        return scatter(x, first, _fitted(updates, first.shape + x.shape[1:]))
    size = product(x.shape)
    places = get_item(reshaped(as_symbol(positions(size, x), x), x.shape), key)
    return reshaped(scatter(reshaped(x, [size]), places, _fitted(updates, places.shape)), x.shape)


def _as_item(item: Any) -> Any:
    if item is None or item is ... or type(item) is int:
        return item
    if isinstance(item, slice):
        bounds = [None if b is None else integer_of(b) for b in (item.start, item.stop, item.step)]
        return _ALL if bounds in ([None, None, None], [None, None, 1]) else slice(*bounds)
    if isinstance(item, np.integer):
        return operator.index(item)
    if isinstance(item, str):
        raise refusal(
            f"a symbol has no column {item!r}: a table is traced as its values. "
            "Pass dict(table) to have its columns by name",
            IndexRangeError,
        )
    if type(item) is TracedNumber and type(item.example) is int:
        return as_symbol(item, item)
    item = as_operand(item) if any(True for _ in traced_in([item])) else as_input(item, True)
    if isinstance(item, float) or spec(item).dtype not in (*INTEGERS, "bool"):
        raise refusal(f"an index must be an integer or a mask, not {spec(item)}", IndexRangeError)
    return item


def _is_mask(item: Any) -> bool:
    return hasattr(item, "dtype") and item.dtype == "bool"


def _axes_taken(item: Any) -> int:
    return 0 if item is None or item is ... else item.ndim if _is_mask(item) else 1


def _true_positions(mask: Any, shape: tuple[Any, ...]) -> tuple[Any, ...]:
    if is_traced(mask):
        raise refusal(
            "a traced mask would make the result's shape depend on values. Keep the shape, as in "
            "np.where(mask, x, 0) or np.sum(x, where=mask), or close over a NumPy mask",
            IndexRangeError,
        )
    if not mask.ndim:
        raise refusal("a lone True or False is not traced as an index", IndexRangeError)
    if mask.shape != shape:
        raise _mask_mismatch(mask.shape, shape)
    return np.nonzero(mask)


def _mask_mismatch(shape: tuple[Any, ...], indexed: tuple[Any, ...]) -> Exception:
    return refusal(f"the mask has shape {shape}, and its axes {indexed}", IndexRangeError)


def _in_range(index: Any, size: Any, axis: int) -> Any:
    if isinstance(size, int) and np.size(index):
        for extreme in (index,) if type(index) is int else (int(index.min()), int(index.max())):
            if not -size <= extreme < size:
                message = f"index {extreme} is out of range for axis {axis} of size {size}"
                raise refusal(message, IndexRangeError)
    return index


def _has_unchecked_int(x: Any, by_axis: list[Any]) -> bool:
    """A slice would clamp an int that is past a named dimension, where a gather refuses it."""
    return any(type(i) is int and isinstance(n, str) for i, n in zip(by_axis, x.shape, strict=True))


def _bounds(by_axis: list[Any]) -> dict[str, tuple[Any, ...]]:
    """The parameters of `slice` for ints and slices."""
    cuts = {
        axis: item if type(item) is slice else slice(item, item + 1 or None)
        for axis, item in enumerate(by_axis)
        if item is not _ALL
    }
    return {
        "starts": tuple(cut.start for cut in cuts.values()),
        "ends": tuple(cut.stop for cut in cuts.values()),
        "axes": tuple(cuts),
        "steps": tuple(1 if cut.step is None else cut.step for cut in cuts.values()),
    }


def _with_new_axes(shape: Any, items: tuple[Any, ...], keep_ints: bool) -> tuple[Any, ...]:
    sizes = iter(shape)
    paired = [(item, 1 if item is None else next(sizes)) for item in items]
    return tuple(size for item, size in paired if keep_ints or type(item) is not int)


def _flat_index(x: Any, indices: list[Any], sizes: list[Any]) -> Any:
    flat: Any = None
    for index, size in zip(indices, sizes, strict=True):
        if is_traced(index) or isinstance(size, str):
            # This gather refuses an index past its own axis, which the flat one would not notice.
            index = ops.index_select(positions(size, x), index)
        else:
            index = np.asarray(index, np.int64) % max(size, 1)
        flat = index if flat is None else ops.ewsum(ops.ewprod(flat, as_count(size, x)), index)
    return flat


def _fitted(value: Any, shape: tuple[Any, ...]) -> Any:
    """An assigned value may have more axes than its place, if they have size 1."""
    extra = max(value.ndim - len(shape), 0)
    if value.shape[:extra] == (1,) * extra:
        value = reshaped(value, value.shape[extra:])
    return stretched(value, shape)

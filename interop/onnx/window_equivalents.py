"""The gradients of convolutions and pools in gathers, scatters and products, for other runtimes.

Each takes NCHW images. Patches have the axes (N, C, window, tap, window, tap, ...).
"""

# The functions of `ops` have no types.
# mypy: no-warn-return-any

import math
from collections.abc import Callable, Sequence
from typing import Any

from ...commands.products.windows import (
    Window,
    kernel_between,
    pool_windows,
    sizes_under,
    windows_over,
)
from ...graph.symbols import Symbol
from ...registry.catalog import ops
from ...registry.dimensions import maximum
from .operators.movement import positions

Windows = Sequence[Window]


def _reach(axis: Window) -> Any:
    """The padding after the image that the last window needs."""
    return maximum((axis.windows - 1) * axis.stride + axis.span - axis.size - axis.before, 0)


def _places(like: Symbol, axis: Window) -> Symbol:
    starts = ops.reshape(positions(like.graph, axis.windows), shape=(axis.windows, 1))
    return starts * axis.stride + positions(like.graph, axis.taps) * axis.dilation


def _patches(x: Symbol, windows: Windows, outside: float = 0) -> Symbol:
    for number, axis in enumerate(windows):
        along = 2 + 2 * number
        padded = ops.pad(x, pads=(axis.before, _reach(axis)), axes=along, value=outside)
        x = ops.index_select(padded, _places(x, axis), axis=along)
    return x


def index_add(x: Symbol, indices: Symbol, updates: Symbol, axis: int) -> Symbol:
    """The command of this name, as a scatter of rows."""
    axis %= x.ndim
    if axis == 0:
        return ops.scatter_add(x, indices, updates)

    def in_front(rank: int, count: int) -> tuple[int, ...]:
        return (*range(axis, axis + count), *range(axis), *range(axis + count, rank))

    order = in_front(x.ndim, 1)
    rows = ops.transpose(updates, in_front(updates.ndim, indices.ndim))
    y = ops.scatter_add(ops.transpose(x, order), indices, rows)
    return ops.transpose(y, [order.index(each) for each in range(x.ndim)])


def _overlaid(patches: Symbol, windows: Windows) -> Symbol:
    """The transpose of `_patches`."""
    for along, axis in enumerate(windows, 2):
        length = axis.before + axis.size + _reach(axis)
        zeros = ops.fill(
            patches, shape=(*patches.shape[:along], length, *patches.shape[along + 2 :])
        )
        sums = index_add(zeros, _places(patches, axis), patches, axis=along)
        patches = ops.slice(
            sums, starts=[axis.before], ends=[axis.before + axis.size], axes=[along]
        )
    return patches


def _for_each_tap(y: Symbol) -> Symbol:
    return ops.reshape(y, shape=(*y.shape[:2], *[n for size in y.shape[2:] for n in (size, 1)]))


def _taps(windows: Windows) -> list[int]:
    return [3 + 2 * number for number in range(len(windows))]


def _winners(x: Symbol, y: Symbol, windows: Windows) -> tuple[Symbol, Symbol]:
    """Which taps equal their window's maximum, and how many do in each window."""
    wins = ops.equal(_patches(x, windows, math.nan), _for_each_tap(y))
    return wins, ops.maximum(ops.reduce_sum(ops.cast(wins, dtype=x.dtype), _taps(windows)), 1)


def _max_pool_tangent(values: Symbol, x: Symbol, y: Symbol, **params: Any) -> Symbol:
    windows = pool_windows(x.shape[2:], params)
    wins, count = _winners(x, y, windows)
    return ops.reduce_sum(ops.where(wins, _patches(values, windows), 0), _taps(windows)) / count


def _max_pool_transpose(values: Symbol, x: Symbol, y: Symbol, **params: Any) -> Symbol:
    windows = pool_windows(x.shape[2:], params)
    wins, count = _winners(x, y, windows)
    return _overlaid(ops.where(wins, _for_each_tap(values / count), 0), windows)


def _average_pool_transpose(x: Symbol, **params: Any) -> Symbol:
    kernel = tuple(params["kernel_shape"])
    sizes = sizes_under(x.shape[2:], kernel * (x.ndim - 2) if len(kernel) == 1 else kernel, params)
    windows = counted = pool_windows(sizes, params)
    if params["count_include_pad"]:
        counted = [w._replace(size=w.before + w.size + w.after, before=0) for w in windows]
    inside = _patches(ops.fill(x, value=1, shape=(1, 1, *[w.size for w in counted])), counted)
    shares = _for_each_tap(x) / ops.maximum(ops.reduce_sum(inside, _taps(windows), True), 1)
    return _overlaid(ops.broadcast_to(shares, shape=inside.shape), windows)


def _convolution_transpose(x: Symbol, w: Symbol, bias: Symbol | None, **params: Any) -> Symbol:
    count, filters, *places = x.shape
    groups, rank, kernel = params["group"], x.ndim - 2, w.shape[2:]
    rows = ops.reshape(x, shape=(count, groups, filters // groups, math.prod(places)))
    weights = ops.reshape(w, shape=(groups, filters // groups, math.prod(w.shape[1:])))
    terms = ops.gemm(ops.transpose(weights, (0, 2, 1)), rows)
    terms = ops.reshape(terms, shape=(count, groups * w.shape[1], *kernel, *places))
    order = [0, 1, *[axis for i in range(rank) for axis in (2 + rank + i, 2 + i)]]
    windows = windows_over(sizes_under(tuple(places), kernel, params), kernel, params)
    y = _overlaid(ops.transpose(terms, order), windows)
    return y if bias is None else y + ops.reshape(bias, shape=bias.shape + (1,) * rank)


def _convolution_filter(x: Symbol, dy: Symbol, **params: Any) -> Symbol:
    (count, channels, *sizes), (filters, *places) = x.shape, dy.shape[1:]
    groups, kernel = params["group"], kernel_between(tuple(sizes), tuple(places), params)
    windows = windows_over(tuple(sizes), kernel, params)
    taps = _taps(windows)
    patches = ops.transpose(_patches(x, windows), (1, *taps, 0, *[axis - 1 for axis in taps]))
    terms = count * math.prod(places)
    columns = ops.reshape(patches, shape=(groups, channels // groups * math.prod(kernel), terms))
    by_filter = ops.transpose(dy, (1, 0, *range(2, dy.ndim)))
    rows = ops.reshape(by_filter, shape=(groups, filters // groups, terms))
    dw = ops.gemm(rows, ops.transpose(columns, (0, 2, 1)))
    return ops.reshape(dw, shape=(filters, channels // groups, *kernel))


def in_channels_first(command: Callable[..., Any], *inputs: Any, **params: Any) -> Symbol:
    """A call on NHWC images, as one on NCHW images."""
    rank = inputs[0].ndim
    first, last = (0, rank - 1, *range(1, rank - 1)), (0, *range(2, rank), 1)
    images = [x if x is None or x.ndim == 1 else ops.transpose(x, first) for x in inputs]
    return ops.transpose(command(*images, **params | {"format": "NCHW"}), last)


TABLE: dict[str, Callable[..., Any]] = {
    "average_pool_transpose_forward": _average_pool_transpose,
    "convolution_filter_forward": _convolution_filter,
    "convolution_transpose_forward": _convolution_transpose,
    "max_pool_tangent_forward": _max_pool_tangent,
    "max_pool_transpose_forward": _max_pool_transpose,
}

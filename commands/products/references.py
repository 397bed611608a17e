"""Convolutions and pools as their definitions read: one tap of one window at a time."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import inf
from typing import Any

from .windows import (
    Params,
    Window,
    channels_first,
    kernel_between,
    per_axis,
    pool_windows,
    sizes_under,
    windows_over,
)

Index = tuple[Any, ...]


def _taps(axes: Sequence[Window]) -> Iterator[tuple[Index, Index, Index]]:
    """Each window, each of its taps, and the element there, unless that is padding."""
    for window in product(*(range(axis.windows) for axis in axes)):
        for tap in product(*(range(axis.taps) for axis in axes)):
            at = [
                i * a.stride + t * a.dilation - a.before
                for i, t, a in zip(window, tap, axes, strict=True)
            ]
            if all(0 <= i < axis.size for i, axis in zip(at, axes, strict=True)):
                yield (..., *window), (..., *tap), (..., *at)


def _as_nchw(slots: Sequence[Any], params: Params) -> list[Any]:
    return [x.transpose(channels_first(x.ndim, params["format"])) for x in slots]


def _in_format(xp: Any, y: Any, params: Params, bias: Any = None) -> list[Any]:
    y = xp.moveaxis(y, 1, -1)
    y = y if bias is None else y + bias
    return [y if params["format"] == "NHWC" else xp.moveaxis(y, -1, 1)]


def _grouped(x: Any, axis: int, params: Params) -> Any:
    group = params["group"]
    return x.reshape(*x.shape[:axis], group, x.shape[axis] // group, *x.shape[axis + 1 :])


def _counts(axes: Sequence[Window]) -> list[int]:
    return [axis.windows for axis in axes]


def convolution_result(xp: Any, slots: Any, **params: Any) -> list[Any]:
    """The convolution. Its padding is zeros, which an infinite weight turns into NaN."""
    x, w = _as_nchw(slots[:2], params)
    axes = windows_over(x.shape[2:], w.shape[2:], params)
    x = xp.pad(x, [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)])
    y = xp.zeros((len(x), len(w), *_counts(axes)), xp.result_type(x, w))
    images, filters, results = (
        _grouped(x, 1, params),
        _grouped(w, 0, params),
        _grouped(y, 1, params),
    )
    for window, tap, at in _taps(_padded(axes)):
        results[window] += xp.einsum("ngc,gmc->ngm", images[at], filters[tap])
    return _in_format(xp, y, params, slots[2])


def _padded(axes: Sequence[Window]) -> list[Window]:
    return [axis._replace(size=axis.size + axis.before + axis.after, before=0) for axis in axes]


def convolution_image(xp: Any, slots: Any, **params: Any) -> list[Any]:
    """The transposed convolution."""
    y, w = _as_nchw(slots[:2], params)
    sizes = sizes_under(y.shape[2:], w.shape[2:], params)
    x = xp.zeros((len(y), w.shape[1] * params["group"], *sizes), xp.result_type(y, w))
    images, filters, results = (
        _grouped(x, 1, params),
        _grouped(w, 0, params),
        _grouped(y, 1, params),
    )
    for window, tap, at in _taps(windows_over(sizes, w.shape[2:], params)):
        images[at] += xp.einsum("ngm,gmc->ngc", results[window], filters[tap])
    return _in_format(xp, x, params, slots[2])


def convolution_filters(xp: Any, slots: Any, **params: Any) -> list[Any]:
    """The gradient of the filters."""
    x, y = _as_nchw(slots, params)
    kernel = kernel_between(x.shape[2:], y.shape[2:], params)
    axes = windows_over(x.shape[2:], kernel, params)
    x = xp.pad(x, [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)])
    w = xp.zeros((y.shape[1], x.shape[1] // params["group"], *kernel), xp.result_type(x, y))
    images, filters, results = (
        _grouped(x, 1, params),
        _grouped(w, 0, params),
        _grouped(y, 1, params),
    )
    for window, tap, at in _taps(_padded(axes)):
        filters[tap] += xp.einsum("ngc,ngm->gmc", images[at], results[window])
    return _in_format(xp, w, params)


def max_pool(xp: Any, slots: Any, **params: Any) -> list[Any]:
    """The greatest element of each window."""
    (x,) = _as_nchw(slots, params)
    axes = pool_windows(x.shape[2:], params)
    lowest = xp.iinfo(x.dtype).min if x.dtype.kind in "iu" else -inf
    y = xp.full((*x.shape[:2], *_counts(axes)), lowest, x.dtype)
    for window, _, at in _taps(axes):
        y[window] = xp.maximum(y[window], x[at])
    return _in_format(xp, y, params)


def _shares(xp: Any, x: Any, y: Any, params: Params) -> Iterator[tuple[Index, Index, Any, Any]]:
    """Each window and element, where that is the maximum, and how many are."""
    taps = list(_taps(pool_windows(x.shape[2:], params)))
    wins = [(x[at] == y[i]) | (xp.isnan(x[at]) & xp.isnan(y[i])) for i, _, at in taps]
    ties = xp.zeros(y.shape)
    for (window, _, _), won in zip(taps, wins, strict=True):
        ties[window] += won
    for (window, _, at), won in zip(taps, wins, strict=True):
        yield window, at, won, xp.maximum(ties[window], 1)


def max_pool_transpose(xp: Any, slots: Any, **params: Any) -> list[Any]:
    """Each window's value, shared among its maxima."""
    values, x, y = _as_nchw(slots, params)
    z = xp.zeros(x.shape)
    for window, at, won, ties in _shares(xp, x, y, params):
        z[at] += xp.where(won, values[window] / ties, 0)
    return _in_format(xp, z, params)


def max_pool_tangent(xp: Any, slots: Any, **params: Any) -> list[Any]:
    """The mean of the values at each window's maxima."""
    values, x, y = _as_nchw(slots, params)
    z = xp.zeros(y.shape)
    for window, at, won, ties in _shares(xp, x, y, params):
        z[window] += xp.where(won, values[at] / ties, 0)
    return _in_format(xp, z, params)


def _divisors(xp: Any, axes: Sequence[Window], params: Params) -> Any:
    divisors = xp.zeros(_counts(axes))
    for window, _, _ in _taps(_padded(axes) if params["count_include_pad"] else axes):
        divisors[window] += 1
    return divisors


def average_pool(xp: Any, slots: Any, **params: Any) -> list[Any]:
    """The mean of each window."""
    (x,) = _as_nchw(slots, params)
    axes = pool_windows(x.shape[2:], params)
    y = xp.zeros((*x.shape[:2], *_counts(axes)))
    for window, _, at in _taps(axes):
        y[window] += x[at]
    return _in_format(xp, y / _divisors(xp, axes, params), params)


def average_pool_transpose(xp: Any, slots: Any, **params: Any) -> list[Any]:
    """Each window's value, shared among its elements."""
    (y,) = _as_nchw(slots, params)
    sizes = sizes_under(y.shape[2:], per_axis(params, "kernel_shape", y.ndim - 2), params)
    axes = pool_windows(sizes, params)
    x, divisors = xp.zeros((*y.shape[:2], *sizes)), _divisors(xp, axes, params)
    for window, _, at in _taps(axes):
        x[at] += y[window] / divisors[window]
    return _in_format(xp, x, params)

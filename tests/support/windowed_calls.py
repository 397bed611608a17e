"""Calls of convolutions and pools, and their results by plain indexing in float64."""

import math

import numpy as np
from hypothesis import strategies as st


@st.composite
def windows(draw, ceil_mode=False):
    """An image's spatial sizes, and attributes with which at least one window fits."""
    rank = draw(st.sampled_from([2, 1, 3]))

    def each(low, high):
        return tuple(draw(st.integers(low, high)) for _ in range(rank))

    kernel, dilations = each(1, 5 - rank), each(1, 3)
    auto_pad = draw(st.sampled_from(["NOTSET"] * 3 + ["SAME_UPPER", "SAME_LOWER", "VALID"]))
    pads = each(0, 3) + each(0, 3) if auto_pad == "NOTSET" else (0,) * 2 * rank
    sizes = tuple(
        max((kernel[i] - 1) * dilations[i] + 1 - pads[i] - pads[rank + i], 1) + more
        for i, more in enumerate(each(0, {1: 40, 2: 7, 3: 3}[rank]))
    )
    params = {"kernel_shape": kernel, "strides": each(1, 4), "dilations": dilations}
    params |= {"pads": pads} if auto_pad == "NOTSET" else {"auto_pad": auto_pad}
    return sizes, params | ({"ceil_mode": draw(st.booleans())} if ceil_mode else {})


def positions(size, axis, params):
    """For each window and tap along an axis, its index, and whether it is within the pads."""
    taps, stride, dilation = (params[n][axis] for n in ("kernel_shape", "strides", "dilations"))
    span, auto_pad = (taps - 1) * dilation + 1, params.get("auto_pad", "NOTSET")
    before, after = params.get("pads", (0,) * 6)[axis :: len(params["strides"])][:2]
    if auto_pad.startswith("SAME"):
        total = max((math.ceil(size / stride) - 1) * stride + span - size, 0)
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        after = total - before
    ceil_mode = params.get("ceil_mode") and auto_pad == "NOTSET"
    count = (math.ceil if ceil_mode else math.floor)((size + before + after - span) / stride) + 1
    if ceil_mode and (count - 1) * stride >= size + before:
        count -= 1
    at = np.arange(count)[:, None] * stride + np.arange(taps) * dilation - before
    return at, at < size + after


def unfolded(x, params, filler):
    """An NCHW image as (N, C, *windows, taps), with `filler` outside it."""
    rank = x.ndim - 2
    for axis in range(rank):
        at, _ = positions(x.shape[2], axis, params)
        x = np.moveaxis(x, 2, -1)
        x = np.concatenate([x, np.full((*x.shape[:-1], 1), filler, x.dtype)], -1)
        x = x[..., np.where((at >= 0) & (at < x.shape[-1] - 1), at, -1)]
    x = x.transpose(0, 1, *range(2, x.ndim, 2), *range(3, x.ndim, 2))
    return x.reshape(*x.shape[: 2 + rank], math.prod(params["kernel_shape"]))


def folded(terms, shape, params):
    """The transpose of `unfolded`: each term is added to its element."""
    numbers = unfolded(np.arange(math.prod(shape)).reshape(shape), params, math.prod(shape))
    sums = np.bincount(
        numbers.ravel(), np.broadcast_to(terms, numbers.shape).ravel(), math.prod(shape) + 1
    )
    return sums[:-1].reshape(shape)


def in_format(x, format):
    """An NCHW array's dense copy in that format."""
    return np.ascontiguousarray(np.moveaxis(x, 1, -1) if format == "NHWC" else x)

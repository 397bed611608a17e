"""The layers of neural networks: products, convolutions, pools, softmax and normalisations."""

# The functions of `ops` have no types.
# mypy: no-warn-return-any

from collections.abc import Sequence
from typing import Any

from ....graph.symbols import Symbol
from ....registry.catalog import ops
from ....registry.errors import FormatError, ShapeError
from ..values import dtype_of
from .movement import flatten
from .table import (
    Operator,
    Table,
    as_type,
    from_front,
    require_shape,
    require_sizes,
    require_stretch,
)

Sizes = Sequence[int] | None


def _image_axes(x: Symbol) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


def _along_rows(command: str) -> Operator:
    def translate(x: Symbol, axis: int, opset: int) -> Symbol:
        normalise = getattr(ops, command)
        if opset >= 13 or from_front(axis, x.ndim) == x.ndim - 1:
            return normalise(x, axis=axis)
        # Before opset 13, a row runs over all axes from `axis` on.
        return ops.reshape(normalise(flatten(x, axis), axis=-1), shape=x.shape)

    return Operator(translate)


TABLE = Table(
    GlobalAveragePool=Operator(lambda x: ops.reduce_mean(x, _image_axes(x), keepdims=True)),
    GlobalMaxPool=Operator(lambda x: ops.reduce_max(x, _image_axes(x), keepdims=True)),
    LogSoftmax=_along_rows("log_softmax"),
    MatMul=Operator(lambda a, b: ops.gemm(a, b)),
    Softmax=_along_rows("softmax"),
)


@TABLE.add("Gemm")
def gemm(
    a: Symbol,
    b: Symbol,
    c: Any = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    opset: int,
) -> Symbol:
    if b.ndim != 2 or (a.ndim != 2 and opset < 29):
        raise ShapeError(f"it takes matrices, but has the shapes {a.shape} and {b.shape}")
    if transA and a.ndim > 1:
        a = ops.transpose(a, (*range(a.ndim - 2), -1, -2))
    b = ops.transpose(b) if transB else b
    if c is not None:
        require_stretch("C", c, (*a.shape[:-1], b.shape[1]))
        c = None if beta == 0 else c if beta == 1 else c * beta
    if alpha == 1:
        return as_type(ops.gemm(a, b, c), a.dtype)
    y = ops.gemm(a, b) * alpha
    return as_type(y if c is None else y + c, a.dtype)


@TABLE.add("Conv")
def convolution(
    x: Symbol,
    w: Symbol,
    bias: Symbol | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Sizes = None,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Symbol:
    window = {"kernel_shape": kernel_shape, "strides": strides, "dilations": dilations}
    return ops.convolution(x, w, bias, **window, pads=pads, auto_pad=auto_pad, group=group)


@TABLE.add("AveragePool")
def average_pool(
    x: Symbol,
    *,
    auto_pad: str,
    count_include_pad: int,
    kernel_shape: Sizes,
    ceil_mode: int = 0,
    dilations: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Symbol:
    window = {"kernel_shape": kernel_shape, "strides": strides, "dilations": dilations}
    switches = {"ceil_mode": bool(ceil_mode), "count_include_pad": bool(count_include_pad)}
    y = ops.average_pool(x, **window, **switches, pads=pads, auto_pad=auto_pad)
    if ceil_mode and count_include_pad and pads is None:
        require_sizes(*x.shape[2:])
        if y.shape != ops.average_pool(x, **window, auto_pad=auto_pad).shape:
            raise FormatError(
                "with no pads, runtimes disagree on whether a window counts the part of it that "
                "ceil_mode puts past the image: give it pads of 0"
            )
    return y


@TABLE.add("MaxPool")
def max_pool(
    x: Symbol,
    *,
    auto_pad: str,
    kernel_shape: Sizes,
    ceil_mode: int = 0,
    dilations: Sizes = None,
    pads: Sizes = None,
    storage_order: int = 0,
    strides: Sizes = None,
) -> Symbol:
    window = {"kernel_shape": kernel_shape, "strides": strides, "dilations": dilations}
    return ops.max_pool(x, **window, pads=pads, auto_pad=auto_pad, ceil_mode=bool(ceil_mode))


def _per_channel(name: str, values: Symbol, x: Symbol) -> Symbol:
    """A value for each channel of `x`, shaped to broadcast against it."""
    require_shape(name, values, x.shape[1:2] or (1,))
    return ops.reshape(values, shape=values.shape + (1,) * (x.ndim - 2))


@TABLE.add("BatchNormalization")
def batch_norm(
    x: Symbol,
    *inputs: Symbol,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int = 0,
    output_count: int,
) -> list[Symbol]:
    if not spatial or (output_count > 1 and not training_mode):
        raise FormatError("nnc needs spatial=1, and training_mode=1 for more outputs than Y")
    names = ("scale", "B", "mean", "var")
    scale, bias, mean, variance = map(_per_channel, names, inputs, [x] * 4)
    running = []
    if training_mode:
        others = (0, *_image_axes(x))
        mean = ops.reduce_mean(x, others, keepdims=True)
        variance = ops.reduce_mean((x - mean) * (x - mean), others, keepdims=True)
        for old, new in zip(inputs[2:], (mean, variance), strict=True):
            mixed = old * momentum + ops.reshape(new, shape=old.shape) * (1 - momentum)
            running.append(as_type(mixed, old.dtype))
    y = (x - mean) * (scale / ops.ewsqrt(variance + epsilon)) + bias
    return [as_type(y, x.dtype), *running]


@TABLE.add("InstanceNormalization")
def instance_norm(x: Symbol, scale: Symbol, bias: Symbol, epsilon: float) -> Symbol:
    y = ops.layer_norm(x, axes=_image_axes(x), epsilon=epsilon)
    return y * _per_channel("scale", scale, x) + _per_channel("B", bias, x)


# The commands choose their own working precision, which is never below `stash_type`'s default.
@TABLE.add("GroupNormalization")
def group_norm(
    x: Symbol,
    scale: Symbol,
    bias: Symbol,
    *,
    epsilon: float,
    num_groups: int,
    stash_type: int = 1,
    opset: int,
) -> Symbol:
    if x.ndim < 2 or num_groups < 1:
        raise ShapeError(f"the shape {x.shape} has no {num_groups} groups of channels")
    channels: Any = x.shape[1]
    grouped = ops.reshape(x, shape=(x.shape[0], num_groups, channels // num_groups, *x.shape[2:]))
    y = ops.layer_norm(grouped, axes=_image_axes(grouped), epsilon=epsilon)
    if opset >= 21:  # Before it, scale and bias have a value for each group.
        y = ops.reshape(y, shape=x.shape)
    y = y * _per_channel("scale", scale, y) + _per_channel("bias", bias, y)
    return ops.reshape(y, shape=x.shape)


@TABLE.add("LayerNormalization")
def layer_norm(
    x: Symbol,
    scale: Symbol,
    bias: Symbol | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    output_count: int,
) -> list[Symbol]:
    axes = tuple(range(from_front(axis, x.ndim) - x.ndim, 0))
    require_stretch("Scale", scale, x.shape)
    if bias is not None:
        require_stretch("B", bias, x.shape)
    y = ops.layer_norm(x, scale, bias, axes=axes, epsilon=epsilon)
    if output_count == 1:
        return [y]
    wide = as_type(x, "float64")
    mean = ops.reduce_mean(wide, axes, keepdims=True)
    variance = ops.reduce_mean((wide - mean) * (wide - mean), axes, keepdims=True)
    statistics = mean, 1 / ops.ewsqrt(variance + epsilon)
    return [y, *[as_type(statistic, dtype_of(stash_type)) for statistic in statistics]]


@TABLE.add("RMSNormalization")
def rms_norm(x: Symbol, scale: Symbol, axis: int, epsilon: float, stash_type: int) -> Symbol:
    axes = tuple(range(from_front(axis, x.ndim) - x.ndim, 0))
    require_stretch("scale", scale, x.shape)
    return as_type(ops.rmsnorm(x, scale, axes=axes, epsilon=epsilon), scale.dtype)

"""Normalisations whose scale and bias have a value for each channel."""

import math
from typing import TYPE_CHECKING, Any

from ...graph.define import define
from ...graph.derivatives import register_derivative
from ...registry.catalog import ops
from ...registry.dtypes import FLOATS
from ...registry.errors import ShapeError
from ...registry.inference import SlotSpecs
from ...registry.parameters import Param
from ...registry.rules import Rule, needs
from ...registry.shapes import may_equal
from ...registry.specs import Shape, TensorSpec
from ..axes import as_axis, from_front, reduced_shape
from ..examples import Drawn, any_shape
from .common import (
    Tensor,
    float_type,
    is_narrow,
    row_gradients,
    row_length,
    row_mean,
    row_sum,
    total,
    wide,
)
from .norms import AFFINE_GRADIENTS, EPSILON, affine, norm_gradients, plain_norm, standardized

if TYPE_CHECKING:
    from random import Random


def _others(rank: int, *kept: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(rank) if axis not in kept)


def _channel_axis(inputs: SlotSpecs, axis: int) -> int:
    """The axis of x's channels. The other inputs must have a value for each channel."""
    shape = inputs.required(0).shape
    axis = from_front(axis, len(shape))
    forms = (shape[axis],), reduced_shape(shape, _others(len(shape), axis))
    for slot, spec in enumerate(inputs):
        if slot and spec and not any(may_equal(spec.shape, form) for form in forms):
            raise ShapeError(
                f"{inputs.label(slot)} has shape {spec.shape}, but x has {shape[axis]} channels "
                f"on axis {axis}, so it must have {forms[0]} or {forms[1]}"
            )
    return axis


def _reshaped(x: Tensor, shape: Shape) -> Tensor:
    return None if x is None else ops.reshape(x, shape=shape)


class _Groups:
    """The shapes that make each group of each sample a row."""

    def __init__(self, shape: Shape, groups: int, axis: int) -> None:
        axis %= len(shape)
        channels: Any = shape[axis]
        self.shape = (*shape[:axis], groups, channels // groups, *shape[axis + 1 :])
        self.axes = _others(len(self.shape), 0, axis)
        self.beside_channels = _others(len(self.shape), axis, axis + 1)
        self.weights = reduced_shape(self.shape, self.beside_channels)
        self.statistics = shape[0], groups


def _group_specs(
    inputs: SlotSpecs, _: SlotSpecs, groups: int, axis: int, epsilon: float
) -> list[TensorSpec]:
    shape, axis, dtype = inputs.required(0).shape, _channel_axis(inputs, axis), float_type(inputs)
    if axis == 0:
        raise ShapeError("parameter axis: axis 0 of input x holds the samples, not the channels")
    if isinstance(channels := shape[axis], int) and channels % groups:
        raise ShapeError(f"parameter groups: {groups} does not divide the {channels} channels of x")
    return [TensorSpec(shape, dtype), *[TensorSpec((shape[0], groups), dtype)] * 2]


def _plain_group_norm(xp: Any, slots: Any, groups: int, axis: int, epsilon: float) -> list[Any]:
    x, layout = slots[0], _Groups(slots[0].shape, groups, axis)
    weights = [None if each is None else each.reshape(layout.weights) for each in slots[1:]]
    y, *statistics = plain_norm(xp, [x.reshape(layout.shape), *weights], layout.axes, epsilon)
    return [y.reshape(x.shape), *(each.reshape(layout.statistics) for each in statistics)]


def _example(random: "Random", channels: int, operands: int) -> Drawn:
    rest, dtype = any_shape(random, min_size=1)[:2], random.choice(FLOATS)
    axis, shape = random.choice([(1, (3, channels, *rest)), (-1, (2, *rest, channels))])
    specs: list[TensorSpec | None] = [TensorSpec(shape, dtype)]
    specs += [TensorSpec((channels,), dtype)] * operands
    return specs, {"axis": axis, "epsilon": random.choice([1e-3, 0.5])}


def _group_example(random: "Random") -> Drawn:
    specs, params = _example(random, 4, 2)
    return specs, params | {"groups": random.choice([1, 2, 4])}


@define(
    outputs="y mean? inv_std?",
    params={"groups": Param(int, at_least=1), "axis": Param(as_axis, 1), "epsilon": EPSILON},
    tensor_auto=_group_specs,
    output_switch="return_statistics",
    reference=_plain_group_norm,
    example=_group_example,
    derivative=False,
)
def group_norm(
    x: Tensor, scale: Tensor = None, bias: Tensor = None, *, groups: int, axis: int, epsilon: float
) -> tuple[Tensor, ...]:
    """As layer_norm, over each sample's `groups` groups of the channels on `axis`.

    `scale` and `bias` have a value for each channel. `mean` and `inv_std` are (samples, groups).
    """
    layout, narrow = _Groups(x.shape, groups, axis), is_narrow(x, scale, bias)
    rows = standardized(_reshaped(x, layout.shape), layout.axes, epsilon, narrow, center=True)
    scale, bias = _reshaped(scale, layout.weights), _reshaped(bias, layout.weights)
    y = affine(rows.values, scale, bias, narrow)
    y = ops.cast(y, dtype=float_type(each.spec for each in (x, scale, bias) if each is not None))
    statistics = (_reshaped(each, layout.statistics) for each in (rows.mean, rows.inv_std))
    return _reshaped(y, x.shape), *statistics


def _group_gradients(
    g: Tensor,
    g_mean: Tensor,
    g_inv_std: Tensor,
    x: Tensor,
    scale: Tensor,
    x_spec: TensorSpec,
    **params: Any,
) -> tuple[Tensor, Tensor]:
    layout = _Groups(x.shape, params["groups"], params["axis"])
    kept = reduced_shape(layout.shape, layout.axes)
    dx, terms = norm_gradients(
        (_reshaped(g, layout.shape), _reshaped(g_mean, kept), _reshaped(g_inv_std, kept)),
        _reshaped(x, layout.shape),
        _reshaped(scale, layout.weights),
        layout.axes,
        params["epsilon"],
        pooled=() if scale is None else layout.beside_channels[1:],
    )
    dx = _reshaped(ops.cast(dx, dtype=float_type([x_spec])), x.shape)
    if scale is None:
        return dx, None
    return dx, _reshaped(row_sum(terms, layout.beside_channels), scale.shape)


def _bias_gradient(g: Tensor, bias_spec: TensorSpec | None, axis: int) -> Tensor:
    sums = row_sum(g, _others(len(g.shape), axis % len(g.shape)))
    return bias_spec and _reshaped(sums, bias_spec.shape)


register_derivative(
    group_norm,
    {"x scale": _group_gradients, "bias": _bias_gradient},
    masks=AFFINE_GRADIENTS,
    tensor_auto=row_gradients(group_norm, {"bias": "scale"}),
)


def _batch_specs(
    inputs: SlotSpecs, _: SlotSpecs, axis: int, training: bool, **__: Any
) -> list[TensorSpec]:
    shape, axis, dtype = inputs.required(0).shape, _channel_axis(inputs, axis), float_type(inputs)
    if training and inputs[4] and all(shape[other] == 1 for other in _others(len(shape), axis)):
        raise ShapeError(f"input x has shape {shape}: one value for a channel gives no variance")
    statistic = TensorSpec((shape[axis],), dtype)
    running = [TensorSpec(s.shape, float_type([s])) if s else statistic for s in inputs[3:]]
    return [TensorSpec(shape, dtype), *running, statistic, statistic]


def _plain_batch_norm(
    xp: Any, slots: Any, axis: int, epsilon: float, training: bool, momentum: float
) -> list[Any]:
    x = xp.moveaxis(slots[0], axis, -1)
    scale, bias, mean, variance = slots[1:]
    samples = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    running = [mean, variance]
    if training and mean is not None:
        fresh = samples.mean(0), samples.var(0, ddof=1)
        running = [old + momentum * (new - old) for old, new in zip(running, fresh, strict=True)]
    if training or mean is None:
        mean, variance = samples.mean(0), samples.var(0)
    inv_std = 1 / xp.sqrt(variance + epsilon)
    y = (x - mean) * inv_std * (1 if scale is None else scale) + (0 if bias is None else bias)
    return [xp.moveaxis(y, -1, axis), *running, mean, inv_std]


_SAVED = "saved_mean inv_std"


@define(
    outputs="y new_mean? new_variance? saved_mean? inv_std?",
    rule=needs("x", without="mean variance", gives="y", may_give=_SAVED)
    | needs("x mean variance", gives="y", may_give=f"new_mean new_variance {_SAVED}"),
    params={
        "axis": Param(as_axis, 1),
        "epsilon": EPSILON,
        "training": Param(bool, False),
        "momentum": Param(float, 0.1),
    },
    tensor_auto=_batch_specs,
    inplace={"y": "x", "new_mean": "mean", "new_variance": "variance"},
    output_switch="return_statistics",
    domain={"variance": (0, math.inf)},
    reference=_plain_batch_norm,
    example=lambda random: _example(random, 3, 4),
    derivative=False,
)
def batch_norm(
    x: Tensor,
    scale: Tensor = None,
    bias: Tensor = None,
    mean: Tensor = None,
    variance: Tensor = None,
    *,
    axis: int,
    epsilon: float,
    training: bool,
    momentum: float,
) -> tuple[Tensor, ...]:
    """y = (x - mean) / sqrt(variance + epsilon) * scale + bias, for each channel on `axis`.

    In training, or if `mean` and `variance` are absent, y uses those of x. Training also moves
    `new_mean` and `new_variance` by `momentum` towards x's mean and unbiased variance.
    """
    axes = _others(len(x.shape), axis % len(x.shape))
    kept, channels = reduced_shape(x.shape, axes), (x.shape[axis],)
    scale, bias = _reshaped(scale, kept), _reshaped(bias, kept)
    if mean is not None and not training:
        inv_std = 1 / ops.ewsqrt(wide(variance) + epsilon)
        factor = affine(_reshaped(inv_std, kept), scale, None)
        y = affine(wide(x) - wide(_reshaped(mean, kept)), factor, bias)
        return y, mean, variance, _reshaped(mean, channels), _reshaped(inv_std, channels)

    narrow = is_narrow(x, scale, bias, mean, variance)
    batch, count = standardized(x, axes, epsilon, narrow, center=True), row_length(x, axes)
    running = [None, None]
    if mean is not None:
        fresh = batch.mean, batch.variance * count / (count - 1)
        running = [
            wide(old) * (1 - momentum) + _reshaped(new, old.shape) * momentum
            for old, new in zip((mean, variance), fresh, strict=True)
        ]
    saved = (_reshaped(each, channels) for each in (batch.mean, batch.inv_std))
    return affine(batch.values, scale, bias, narrow), *running, *saved


def _batch_gradients(
    g: Tensor,
    g_new_mean: Tensor,
    g_new_variance: Tensor,
    g_saved_mean: Tensor,
    g_inv_std: Tensor,
    x: Tensor,
    scale: Tensor,
    mean: Tensor,
    variance: Tensor,
    **params: Any,
) -> list[Tensor]:
    axes, momentum = _others(len(x.shape), params["axis"] % len(x.shape)), params["momentum"]
    given = g_new_mean, g_new_variance, g_saved_mean, g_inv_std, scale, mean, variance
    g_new_mean, g_new_variance, g_saved_mean, g_inv_std, weight, center, spread = (
        None if each is None else wide(_reshaped(each, reduced_shape(x.shape, axes)))
        for each in given
    )
    if mean is not None and not params["training"]:
        inv_std = 1 / ops.ewsqrt(spread + params["epsilon"])
        factor, moment = affine(inv_std, weight, None), row_sum(g * (wide(x) - center), axes)
        dx, dscale = g * factor, moment * inv_std
        dmean = total(-factor * row_sum(g, axes), g_new_mean, g_saved_mean)
        dvariance = affine(moment, weight, g_inv_std) * (-0.5 * inv_std * inv_std * inv_std)
        dvariance = total(dvariance, g_new_variance)
    else:
        g_mean = total(g_saved_mean, _times(g_new_mean, momentum))
        seeds, weight = (g, g_mean, g_inv_std), _reshaped(scale, reduced_shape(x.shape, axes))
        dx, dscale = norm_gradients(seeds, x, weight, axes, params["epsilon"], pooled=axes)
        if g_new_variance is not None:
            slope = g_new_variance * (2 * momentum) / (row_length(x, axes) - 1)
            dx = dx + (wide(x) - row_mean(x, axes)) * slope
        dmean, dvariance = _times(g_new_mean, 1 - momentum), _times(g_new_variance, 1 - momentum)
    pairs = (dscale, scale), (dmean, mean), (dvariance, variance)
    return [dx, *(None if like is None else _reshaped(each, like.shape) for each, like in pairs)]


def _times(seed: Tensor, factor: Any) -> Tensor:
    return None if seed is None else seed * factor


def _batch_masks() -> Rule:
    """Those of the other norms, with both running statistics or neither."""
    clauses, none = [], "mean variance g_new_mean g_new_variance new_mean new_variance"
    for clause in AFFINE_GRADIENTS.clauses:
        clauses.append(clause._replace(without=none))
        present, may_give = f"{clause.present} mean variance", f"{clause.may_give} dmean dvariance"
        clauses.append(clause._replace(present=present, may_give=may_give))
    running = "g x mean variance"
    alone = needs(running, gives="dmean", may_give="dvariance") | needs(running, gives="dvariance")
    return Rule(tuple(clauses)) | alone


register_derivative(
    batch_norm,
    {"x scale mean variance": _batch_gradients, "bias": _bias_gradient},
    masks=_batch_masks(),
    tensor_auto=row_gradients(batch_norm, {"bias": "scale"}),
)

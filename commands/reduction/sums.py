"""Sums, means and running sums."""

import math
from collections.abc import Sequence
from typing import Any

from ...graph.define import define
from ...graph.derivatives import Derivative, register_derivative
from ...registry.catalog import ops
from ...registry.declare import register_command
from ...registry.dtypes import FLOATS
from ...registry.errors import DTypeError
from ...registry.inference import SlotSpecs
from ...registry.parameters import Param
from ...registry.rules import Rule, needs
from ...registry.specs import TensorSpec
from ..axes import Axes, as_optional_axis, from_front, reduced_shape
from ..gradient_specs import gradients_of
from .common import (
    AXES,
    DTYPE,
    REDUCTION,
    accumulated_spec,
    accumulated_type,
    accumulation_example,
    line_example,
    on_cpu,
    reduction_example,
    reduction_gradients,
    reference_type,
    register_gradient,
    term_count,
    with_kept_axes,
)

_HEADROOM = 2.0**64
"""More than any number of terms."""


@on_cpu
@register_command(
    **REDUCTION,
    aliases=("sum",),
    params=AXES | DTYPE,
    tensor_auto=accumulated_spec,
    moves=True,
    onnx="ReduceSum",
    reference=lambda xp, s, axes, keepdims, dtype: [
        xp.sum(s[0], axis=axes, keepdims=keepdims, dtype=reference_type(s[0], dtype))
    ],
    example=accumulation_example,
)
def reduce_sum_forward() -> None:
    """y = the sum of x over `axes` (all by default).

    As in NumPy, integers and bool give 64-bit integers unless `dtype` says otherwise.
    """


def _sum_gradient(g: Any, x_spec: TensorSpec, axes: Axes, keepdims: bool) -> Any:
    """Like any rule's result, this is then stretched to the shape of x."""
    return with_kept_axes(g, len(x_spec.shape), axes, keepdims)


@on_cpu
@register_command(
    inputs="g x y",
    outputs="dx",
    reads="g",
    tensor_auto=reduction_gradients(reduce_sum_forward),
    body=Derivative(reduce_sum_forward, _sum_gradient).body,
)
def reduce_sum_backward() -> Rule:
    """dx = g, repeated along the summed axes."""
    return needs("g", gives="dx")


def _mean_spec(
    inputs: SlotSpecs, _: SlotSpecs, axes: Axes, keepdims: bool, dtype: str | None
) -> list[TensorSpec]:
    x = inputs.required(0)
    if dtype and dtype not in FLOATS:
        raise DTypeError(f"parameter dtype is {dtype}, but a mean is a float")
    dtype = dtype or (x.dtype if x.dtype in FLOATS else "float64")
    return [TensorSpec(reduced_shape(x.shape, axes, keepdims), dtype)]


@define(
    **REDUCTION,
    aliases=("mean",),
    params=AXES | DTYPE,
    tensor_auto=_mean_spec,
    moves=True,
    onnx="ReduceMean",
    reference=lambda xp, s, axes, keepdims, dtype: [
        xp.sum(s[0], axes, "float64", keepdims=keepdims) / term_count(s[0].shape, axes)
    ],
    example=reduction_example,
    derivative=False,
)
def reduce_mean(x: Any, *, axes: Axes = None, keepdims: bool = False, dtype: Any = None) -> Any:
    """y = the mean of x over `axes` (all by default). Integers give float64, and no terms NaN.

    The sum and the quotient are formed in float64, and do not overflow on the way.
    """
    count = term_count(x.shape, axes)
    mean = ops.reduce_sum(x, axes, keepdims, "float64") / count
    if x.spec.dtype != "float64":
        return mean
    # No type is wider, so a second sum, of smaller terms, stands in where the first overflows.
    smaller = ops.reduce_sum(x * (1 / _HEADROOM), axes, keepdims) / count
    return ops.where(abs(mean) < math.inf, mean, smaller * _HEADROOM)


def _mean_gradient(g: Any, x_spec: TensorSpec, axes: Axes, keepdims: bool) -> Any:
    count = term_count(x_spec.shape, axes)
    if isinstance(count, str):
        count = ops.fill(g, value=count, shape=(), dtype="float64")
    share = ops.cast(ops.cast(g, dtype="float64") / count, dtype=x_spec.dtype)
    return _sum_gradient(share, x_spec, axes, keepdims)


register_gradient(reduce_mean, _mean_gradient)


def _running_spec(
    inputs: SlotSpecs, _: SlotSpecs, axis: int | None, dtype: str | None, **switches: bool
) -> list[TensorSpec]:
    x = inputs.required(0)
    if axis is not None:
        from_front(axis, len(x.shape))
    shape = [math.prod(x.shape)] if axis is None else x.shape
    return [TensorSpec(shape, dtype or accumulated_type(x.dtype))]


def _running_sums(
    xp: Any, s: Sequence[Any], axis: int | None, exclusive: bool, reverse: bool, dtype: str | None
) -> list[Any]:
    lines = xp.moveaxis(s[0].ravel() if axis is None else s[0], axis or 0, 0)
    step = -1 if reverse else 1
    sums = xp.cumsum(lines[::step], 0, dtype=reference_type(lines, dtype))
    if exclusive:
        sums = xp.concatenate([xp.zeros_like(sums[:1]), sums[:-1]])
    return [xp.moveaxis(sums[::step], 0, axis or 0)]


@on_cpu
@register_command(
    **REDUCTION,
    params={
        "axis": Param(as_optional_axis, None),
        "exclusive": Param(bool, False),
        "reverse": Param(bool, False),
        **DTYPE,
    },
    tensor_auto=_running_spec,
    moves=True,
    onnx="CumSum",
    reference=_running_sums,
    example=lambda random: line_example(random, "exclusive", "reverse"),
)
def cumsum_forward() -> None:
    """y = the running sums of x along `axis`, or of x flattened. Floats accumulate in float64.

    `exclusive` leaves out each sum's own element, and `reverse` runs from the end.
    """


def _running_gradient(
    g: Any, x_spec: TensorSpec, axis: int | None, exclusive: bool, reverse: bool
) -> Any:
    sums = ops.cumsum(g, axis, exclusive, not reverse, x_spec.dtype)
    return ops.reshape(sums, shape=x_spec.shape) if axis is None else sums


register_derivative(cumsum_forward, _running_gradient, tensor_auto=gradients_of(cumsum_forward))

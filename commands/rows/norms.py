"""The Euclidean norm, and the normalisations of neural networks."""

from typing import TYPE_CHECKING, Any, NamedTuple

from ...graph.define import define
from ...graph.derivatives import register_derivative
from ...registry.catalog import ops
from ...registry.errors import ShapeError
from ...registry.inference import SlotSpecs
from ...registry.parameters import Param
from ...registry.rules import needs
from ...registry.shapes import may_stretch
from ...registry.specs import TensorSpec
from ..axes import Axes, reduced_shape
from ..examples import Drawn, shape_within
from .common import (
    Declare,
    Tensor,
    accurate_sum,
    as_any_axes,
    as_rows,
    example_rows,
    float_type,
    is_narrow,
    row_gradients,
    row_length,
    row_max,
    row_mean,
    row_sum,
    wide,
    working,
)
from .softmax import REDUCING

if TYPE_CHECKING:
    from random import Random

EPSILON = Param(float, 1e-5, at_least=0)
AFFINE_GRADIENTS = (
    needs("g x", gives="dx")
    | needs("g x scale", gives="dx", may_give="dscale dbias")
    | needs("g x scale", gives="dscale", may_give="dbias")
    | needs("g x scale", gives="dbias")
    | needs("g x bias", gives="dbias", may_give="dx")
)
"""As in ccv, `scale` gives the shape of `dbias` where `bias` is absent."""

_SAFE_TO_SQUARE = 2.0**400
_FOR_SQUARES = 2.0**600
_FOR_SUMS = 2.0**100


def _scale_for(size: Tensor, power: float) -> Tensor:
    """1, `power` or its inverse: what brings a row of this size back to where float64 has room."""
    small = ops.where(size < 1 / _SAFE_TO_SQUARE, power, 1.0)
    return ops.where(size > _SAFE_TO_SQUARE, 1 / power, small)


def _scaled_quotient(x: Tensor, divisor: Tensor, scale: Tensor) -> Tensor:
    """x * scale / divisor. Scaling up comes first and scaling down last, so nothing underflows."""
    return x * ops.maximum(scale, 1) / divisor * ops.minimum(scale, 1)


def _squares(x: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    """Each row's sum of squares after it is scaled, and that scale, or None if it needs none."""
    if is_narrow(x):
        return row_sum(wide(x) * wide(x), axes), None
    scale = _scale_for(row_max(abs(wide(x)), axes), _FOR_SQUARES)
    scaled = wide(x) * scale
    return accurate_sum(scaled * scaled, axes, narrow=False), scale


@define(
    **REDUCING,
    reference=lambda xp, s, axes, keepdims: [
        xp.sqrt(xp.sum(s[0] ** 2, axis=axes, keepdims=keepdims))
    ],
)
def reduce_norm2(x: Tensor, *, axes: Axes, keepdims: bool) -> Tensor:
    """y = sqrt(sum(x * x)) over `axes` (all by default), with no overflow on the way."""
    squares, scale = _squares(x, axes)
    norm = ops.ewsqrt(squares)
    return as_rows(norm if scale is None else norm / scale, x, axes, keepdims)


def _norm_gradient(g: Tensor, x: Tensor, axes: Axes) -> Tensor:
    squares, scale = _squares(x, axes)
    g, norm = wide(as_rows(g, x, axes)), ops.ewsqrt(ops.where(ops.equal(squares, 0), 1, squares))
    if scale is None:
        return wide(x) * (g / norm)
    return _scaled_quotient(wide(x), norm, scale) * g


register_derivative(
    reduce_norm2,
    _norm_gradient,
    tensor_auto=row_gradients(reduce_norm2),
    doc="dx = g * x / y, or 0 where y is 0.",
)


class Standardized(NamedTuple):
    """Rows divided by their spread, and the statistics of each, as float64."""

    values: Tensor
    mean: Tensor
    variance: Tensor
    inv_std: Tensor


def standardized(x: Tensor, axes: Axes, epsilon: Any, narrow: bool, center: bool) -> Standardized:
    """(x - mean) / sqrt(variance + epsilon). Without `center`, the mean is taken to be 0."""
    if not narrow:
        return _standardized_in_range(wide(x), axes, epsilon, center)
    mean = row_mean(x, axes) if center else None
    deviations = wide(x) - mean if center else wide(x)
    variance = row_mean(deviations * deviations, axes)
    inv_std = 1 / ops.ewsqrt(variance + epsilon)
    return Standardized(deviations * inv_std, mean, variance, inv_std)


def _standardized_in_range(x: Tensor, axes: Axes, epsilon: Any, center: bool) -> Standardized:
    """For float64, a row is scaled once for its mean, and by what is left for its variance."""
    mean, first, deviations, count = None, 1, x, row_length(x, axes)
    if center:
        first = _scale_for(row_max(abs(x), axes), _FOR_SUMS)
        rough = row_mean(x * first, axes)
        residues = x * first - rough
        error = accurate_sum(residues, axes, narrow=False) / count
        mean, deviations = (rough + error) / first, residues - error
    size = ops.maximum(row_max(abs(deviations), axes) / first, ops.ewsqrt(epsilon))
    second = _scale_for(size, _FOR_SQUARES)
    ratio = second / first
    scaled = deviations * ratio
    variance = accurate_sum(scaled * scaled, axes, narrow=False) / count
    spread = ops.ewsqrt(variance + second * epsilon * second)
    return Standardized(
        _scaled_quotient(deviations, spread, ratio),
        mean,
        variance / second / second,
        second / spread,
    )


def affine(values: Tensor, scale: Tensor, bias: Tensor, narrow: bool = False) -> Tensor:
    """values * scale + bias, where either may be None. It works in float32 if `narrow`."""
    values = working(values, narrow)
    values = values if scale is None else values * working(scale, narrow)
    return values if bias is None else values + working(bias, narrow)


def norm_gradients(
    seeds: tuple[Tensor, Tensor, Tensor],
    x: Tensor,
    scale: Tensor,
    axes: Axes,
    epsilon: Any,
    center: bool = True,
    pooled: tuple[int, ...] = (),
) -> tuple[Tensor, Tensor]:
    """From the gradients of y, mean and inv_std: that of x, and the terms of that of `scale`.

    `pooled` has axes of a row along which `scale` stays the same. The terms are summed over those.
    """
    g, g_mean, g_inv_std = (None if seed is None else wide(seed) for seed in seeds)
    values, mean, _, inv_std = standardized(x, axes, epsilon, is_narrow(x), center)
    count, unit = row_length(x, axes), 1.0
    if is_narrow(x, seeds[0], scale):
        # Nothing can overflow, so the sums need not wait for the variance.
        values, unit = wide(x) - mean if center else wide(x), inv_std
    weighted = affine(g, scale, None)
    moments, plain_terms, along_terms = g * values, weighted, weighted * values
    if pooled:
        moments = row_sum(moments, pooled)
        plain_terms, along_terms = (affine(t, scale, None) for t in (row_sum(g, pooled), moments))
    along = row_sum(along_terms, axes) / count * unit
    if g_inv_std is not None:
        along = along + g_inv_std * inv_std / count
    centered = weighted - row_sum(plain_terms, axes) / count if center else weighted
    dx = (centered - values * (along * unit)) * inv_std
    if g_mean is not None:
        dx = dx + g_mean / count
    return dx, None if scale is None else moments * unit


def _norm_specs(
    inputs: SlotSpecs, outputs: SlotSpecs, axes: Axes, epsilon: float
) -> list[TensorSpec]:
    x, dtype = inputs.required(0), float_type(inputs)
    for slot, spec in enumerate(inputs):
        if spec and not may_stretch(spec.shape, x.shape):
            raise ShapeError(
                f"{inputs.label(slot)} has shape {spec.shape}, "
                f"which does not broadcast to {x.shape}, the shape of x"
            )
    statistic = TensorSpec(reduced_shape(x.shape, axes), dtype)
    return [TensorSpec(x.shape, dtype), *[statistic] * (len(outputs) - 1)]


def plain_norm(xp: Any, slots: Any, axes: Axes, epsilon: float, center: bool = True) -> list[Any]:
    """The reference of y, mean and inv_std."""
    x, scale, bias = slots
    mean = xp.mean(x, axis=axes, keepdims=True) if center else 0
    inv_std = 1 / xp.sqrt(xp.mean((x - mean) ** 2, axis=axes, keepdims=True) + epsilon)
    y = (x - mean) * inv_std * (1 if scale is None else scale)
    return [y + (0 if bias is None else bias), mean, inv_std]


def _normalisation(operands: int, **fields: Any) -> Declare:
    def example(random: "Random") -> Drawn:
        x, axes = example_rows(random, min_size=1)
        weight = TensorSpec(shape_within(random, x.shape), x.dtype)
        return [x, *[weight] * operands], {"axes": axes, "epsilon": random.choice([1e-3, 0.5])}

    return define(
        params={"axes": Param(as_any_axes, -1), "epsilon": EPSILON},
        tensor_auto=_norm_specs,
        inplace={"y": "x"},
        output_switch="return_statistics",
        example=example,
        derivative=False,
        **fields,
    )


@_normalisation(2, outputs="y mean? inv_std?", reference=plain_norm)
def layer_norm(
    x: Tensor, scale: Tensor = None, bias: Tensor = None, *, axes: Axes, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """y = (x - mean) * inv_std * scale + bias, where inv_std = 1 / sqrt(variance + epsilon).

    The mean and the variance are over `axes`. `scale` and `bias` broadcast to x.
    """
    narrow = is_narrow(x, scale, bias)
    rows = standardized(x, axes, epsilon, narrow, center=True)
    return affine(rows.values, scale, bias, narrow), rows.mean, rows.inv_std


register_derivative(
    layer_norm,
    {
        "x scale": lambda g, g_mean, g_inv_std, x, scale, axes, epsilon: norm_gradients(
            (g, g_mean, g_inv_std), x, scale, axes, epsilon
        ),
        "bias": lambda g: g,
    },
    masks=AFFINE_GRADIENTS,
    tensor_auto=row_gradients(layer_norm, {"bias": "scale"}),
)


@_normalisation(
    1,
    outputs="y inv_std?",
    reference=lambda xp, s, axes, epsilon: plain_norm(xp, [*s, None], axes, epsilon, False)[::2],
)
def rmsnorm(
    x: Tensor, scale: Tensor = None, *, axes: Axes, epsilon: float
) -> tuple[Tensor, Tensor]:
    """y = x * inv_std * scale, where inv_std = 1 / sqrt(mean(x * x) + epsilon) over `axes`."""
    narrow = is_narrow(x, scale)
    rows = standardized(x, axes, epsilon, narrow, center=False)
    return affine(rows.values, scale, None, narrow), rows.inv_std


register_derivative(
    rmsnorm,
    lambda g, g_inv_std, x, scale, axes, epsilon: norm_gradients(
        (g, None, g_inv_std), x, scale, axes, epsilon, center=False
    ),
    masks=needs("g x", gives="dx") | needs("g x scale", gives="dscale", may_give="dx"),
    tensor_auto=row_gradients(rmsnorm),
)

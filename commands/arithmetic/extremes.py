"""The greater or the lesser of two values. NaN wins, and +0 is above -0."""

import math
from typing import Any

from ...registry.catalog import ops
from ...registry.inference import SlotSpecs
from ...registry.parameters import Param, as_number
from ...registry.specs import TensorSpec, promote, spec_of
from ...scalar.casts import integer_range
from ...scalar.formula import WORKING_NUMBERS, compiled, formula
from ...scalar.primitives import Scalar, convert, from_bits, to_bits, where
from ..elementwise import derivative, elementwise


@formula(dtypes=(*WORKING_NUMBERS, "bool"))
def _greater_of(a: Scalar, b: Scalar) -> Scalar:
    if not a.is_float:
        return where(a > b, a, b)
    return where(a == b, from_bits(to_bits(a) & to_bits(b)), where((a > b) | (a != a), a, b))


@formula(dtypes=(*WORKING_NUMBERS, "bool"))
def _lesser_of(a: Scalar, b: Scalar) -> Scalar:
    if not a.is_float:
        return where(a < b, a, b)
    return where(a == b, from_bits(to_bits(a) | to_bits(b)), where((a < b) | (a != a), a, b))


def _share(xp: Any, g: Any, own: Any, other: Any, wins: Any) -> Any:
    """The part of g that goes to one operand. A tie shares it equally."""
    return xp.where(own == other, g * 0.5, xp.where(wins | (own != own), g, 0))


@elementwise(aliases="MAX", selects=True, onnx="Max", exact=lambda xp, a, b: xp.maximum(a, b))
def maximum(a: Scalar, b: Scalar) -> Any:
    """y = the greater of a and b. NaN wins, and +0 is above -0."""
    return _greater_of(a, b)


@compiled
def _maximum_gradient(g: Scalar, a: Scalar, b: Scalar) -> Any:
    return _share(ops, g, a, b, a > b)


derivative(
    maximum,
    {"a": _maximum_gradient, "b": lambda g, a, b: _maximum_gradient(g=g, a=b, b=a)},
    doc="The greater input gets g, and equal ones get half each.",
    exact=[
        lambda xp, g, a, b: _share(xp, g, a, b, a > b),
        lambda xp, g, a, b: _share(xp, g, b, a, b > a),
    ],
)


@elementwise(aliases="MIN", selects=True, onnx="Min", exact=lambda xp, a, b: xp.minimum(a, b))
def minimum(a: Scalar, b: Scalar) -> Any:
    """y = the lesser of a and b. NaN wins, and -0 is below +0."""
    return _lesser_of(a, b)


@compiled
def _minimum_gradient(g: Scalar, a: Scalar, b: Scalar) -> Any:
    return _share(ops, g, a, b, a < b)


derivative(
    minimum,
    {"a": _minimum_gradient, "b": lambda g, a, b: _minimum_gradient(g=g, a=b, b=a)},
    doc="The lesser input gets g, and equal ones get half each.",
    exact=[
        lambda xp, g, a, b: _share(xp, g, a, b, a < b),
        lambda xp, g, a, b: _share(xp, g, b, a, b < a),
    ],
)


@formula
def _clamp(x: Scalar, *, low: Scalar, high: Scalar) -> Any:
    return _lesser_of(_greater_of(x, convert(low, x.dtype)), convert(high, x.dtype))


def _clamped_spec(inputs: SlotSpecs, _: SlotSpecs, min: Any, max: Any) -> list[TensorSpec]:
    x, limits = inputs.required(0), [spec_of(limit) for limit in (min, max) if limit is not None]
    return [TensorSpec(x.shape, promote([x, *limits]))]


@elementwise(
    aliases="clip",
    params={"min": Param(as_number, None), "max": Param(as_number, None)},
    tensor_auto=_clamped_spec,
    selects=True,
    exact=lambda xp, x, min, max: xp.clip(x, min, max),
)
def clamp(x: Scalar, *, min: Any, max: Any) -> Any:
    """y = minimum(maximum(x, min), max). A limit of None is no limit."""
    if x.is_float:
        return _clamp(
            x, low=-math.inf if min is None else min, high=math.inf if max is None else max
        )
    for limit, extreme in ((min, _greater_of), (max, _lesser_of)):
        if limit is not None:
            x = extreme(x, sorted([limit, *integer_range(x.dtype)])[1])
    return x


def _clamp_rule(g: Any, y: Any, min: Any, max: Any) -> Any:
    for limit, reaches in ((min, ops.less_equal), (max, ops.greater_equal)):
        if limit is not None:
            g = ops.where(reaches(y, limit), 0, g)
    return g


def _exact_clamp_gradient(xp: Any, g: Any, y: Any, min: Any, max: Any) -> Any:
    for limit, reaches in ((min, xp.less_equal), (max, xp.greater_equal)):
        if limit is not None:
            g = xp.where(reaches(y, xp.astype(xp.zeros_like(y) + limit, str(y.dtype))), 0, g)
    return g


derivative(
    clamp,
    [_clamp_rule, lambda g, x, min, max: _clamp_rule(g, x, min, max)],
    doc="dx = g strictly between the limits, and 0 elsewhere, as relu's is at 0.",
    exact=[_exact_clamp_gradient],
)

"""The rectifiers, which are linear on either side of zero."""

import math
from typing import Any

from ...registry.catalog import ops
from ...registry.dtypes import NUMBERS
from ...registry.parameters import Param
from ...scalar.floats import clamp
from ...scalar.formula import WORKING_NUMBERS, compiled, formula
from ...scalar.primitives import Scalar, convert, where
from ..elementwise import derivative, elementwise, float_function


@elementwise(dtypes=NUMBERS, selects=True, onnx="Relu", exact=lambda xp, x: xp.maximum(x, 0))
@formula(dtypes=WORKING_NUMBERS)
def relu(x: Scalar) -> Scalar:
    """y = max(x, 0)."""
    return where(x <= 0, 0, x)


@compiled
def _relu_gradient(g: Scalar, x: Scalar) -> Any:
    return ops.where(x <= 0, 0, g)


derivative(
    relu,
    # y has the sign of x, and reading it lets a graph overwrite x.
    [lambda g, y: _relu_gradient(g=g, x=y), _relu_gradient],
    doc="dx = g where x is positive, and 0 elsewhere.",
    exact=[lambda xp, g, y: xp.where(y <= 0, 0, g)],
)


def _times_slope(x: Scalar, slope: Scalar) -> Scalar:
    """In float64, which holds any slope."""
    return convert(convert(x, "float64") * slope, x.dtype)


@float_function(
    params={"negative_slope": Param(float, 0.01)},
    exact=lambda xp, x, negative_slope: xp.where(
        x > 0, x, xp.maximum(x, -1 if negative_slope == 0 else -xp.inf) * negative_slope
    ),
    ulp=1,
)
@formula
def leaky_relu(x: Scalar, *, negative_slope: Scalar) -> Scalar:
    """y = x where x is positive, and negative_slope * x elsewhere."""
    finite_if_flat = where(negative_slope == 0, clamp(x, -1, 0), x)
    return where(x > 0, x, _times_slope(finite_if_flat, negative_slope))


@formula
def _leaky_gradient(g: Scalar, x: Scalar, *, negative_slope: Scalar) -> Scalar:
    return where(x > 0, g, _times_slope(g, negative_slope))


@formula
def _leaky_gradient_from_y(g: Scalar, y: Scalar, *, negative_slope: Scalar) -> Scalar:
    return where(negative_slope < 0, math.nan, _leaky_gradient(g, y, negative_slope=negative_slope))


def _leaky_rule_from_y(g: Any, y: Any, negative_slope: float) -> Any:
    return g * math.nan if negative_slope < 0 else ops.where(y > 0, g, g * negative_slope)


derivative(
    leaky_relu,
    [
        _leaky_gradient,
        _leaky_gradient_from_y,
        lambda g, x, negative_slope: ops.where(x > 0, g, g * negative_slope),
        _leaky_rule_from_y,
    ],
    doc="dx = g where x is positive, and negative_slope * g elsewhere.\n\n"
    "With a slope below 0, y does not tell the sign of x, so dx from y alone is NaN.",
    exact=[lambda xp, g, x, negative_slope: xp.where(x > 0, g, g * negative_slope)],
    ulp=1,
)

"""The functions that follow from exp and log."""

import math

from ...registry.catalog import ops
from ...scalar.floats import clamp
from ...scalar.formula import compiled, formula
from ...scalar.primitives import Scalar, copysign, where
from ...scalar.wide import Wide
from ..elementwise import (
    ACTIVATION_BOUND,
    FUNCTION_BOUND,
    GRADIENT_BOUND,
    derivative,
    float_function,
)
from . import elementary
from .coefficients import ERF_RANGE, ERFC_RATE, TWO_OVER_ROOT_PI
from .elementary import is_infinite


@float_function(exact=lambda xp, x: xp.log1p(x), domain={"x": (-1, math.inf)}, ulp=FUNCTION_BOUND)
@formula
def log1p(x: Scalar) -> Scalar:
    """y = log(1 + x), accurate near 0."""
    y = elementary.log1p(Wide.of(x)).rounded()
    y = where((abs(x) > 2.0**-60) & (x < math.inf), y, x)
    return where(x > -1, y, where(x == -1, x.like(-math.inf), math.nan))


@compiled
def _log1p_gradient(g: Scalar, x: Scalar) -> Scalar:
    return g / (1 + x)


derivative(log1p, _log1p_gradient, exact=[lambda xp, g, x: g / (1 + x)], ulp=GRADIENT_BOUND)


@float_function(exact=lambda xp, x: xp.expm1(x), ulp=FUNCTION_BOUND)
@formula
def expm1(x: Scalar) -> Scalar:
    """y = exp(x) - 1, accurate near 0."""
    return copysign(elementary.expm1(Wide.of(x)).rounded(), x)


@formula
def _expm1_gradient(g: Scalar, x: Scalar) -> Scalar:
    return elementary.exp(Wide.of(x), is_infinite(x)).rounded(g)


derivative(
    expm1,
    [_expm1_gradient, lambda g, x: g * ops.ewexp(x)],
    exact=[lambda xp, g, x: g * xp.exp(x)],
    ulp=GRADIENT_BOUND,
)


@float_function(onnx="Tanh", exact=lambda xp, x: xp.tanh(x), ulp=FUNCTION_BOUND)
@formula
def tanh(x: Scalar) -> Scalar:
    """y = tanh(x)."""
    t = elementary.expm1(Wide.of(abs(x)).scaled(-2)).wide()
    return copysign((t / (t + 2)).rounded(), x)


@formula
def _tanh_gradient(g: Scalar, x: Scalar) -> Scalar:
    slope = elementary.logistic_slope(Wide.of(x).scaled(2), is_infinite(x))
    return slope.times(Wide.of(x.like(4))).rounded(g)


derivative(
    tanh,
    [_tanh_gradient, lambda g, y: g * (1 - y * y)],
    exact=[lambda xp, g, x: g / xp.cosh(x) ** 2],
    ulp=GRADIENT_BOUND,
)


@float_function(onnx="Erf", exact=lambda xp, x: xp.erf(x), ulp=FUNCTION_BOUND)
@formula
def erf(x: Scalar) -> Scalar:
    """y = erf(x), the error function."""
    # erfc(t) = exp(-t * rate(t)), where the rate is smooth and nearly a straight line.
    end = ERF_RANGE[x.dtype]
    t = Wide.of(clamp(abs(x), 0, end))
    rate = (t - end / 2).series(ERFC_RATE[x.dtype])
    return copysign(elementary.expm1(-(t * rate)).rounded(), x)


@formula
def _erf_gradient(g: Scalar, x: Scalar) -> Scalar:
    t = Wide.of(x)
    return elementary.exp(-(t * t), is_infinite(x)).times(t.like(TWO_OVER_ROOT_PI)).rounded(g)


derivative(
    erf,
    [_erf_gradient, lambda g, x: g * (TWO_OVER_ROOT_PI[0] * ops.ewexp(-(x * x)))],
    exact=[lambda xp, g, x: g * 2 / xp.sqrt(xp.pi) * xp.exp(-x * x)],
    ulp=GRADIENT_BOUND,
)


def _difference(a: Scalar, b: Scalar) -> Wide:
    """a - b, where equal infinities count as equal."""
    return (Wide.of(a) - Wide.of(b)).unless(a == b, 0)


@float_function(exact=lambda xp, a, b: xp.logaddexp(a, b), ulp=ACTIVATION_BOUND)
@formula
def logaddexp(a: Scalar, b: Scalar) -> Scalar:
    """y = log(exp(a) + exp(b)), with no overflow on the way."""
    return elementary.log_sum_exp(where(a > b, a, b), _difference(a, b))


@formula
def _logaddexp_gradients(g: Scalar, a: Scalar, b: Scalar) -> list[Scalar]:
    difference = _difference(a, b)
    small = elementary.decay(difference, is_infinite(a) | is_infinite(b))
    total = small.wide() + 1
    return [small.unless(larger, 1).over(total).rounded(g) for larger in (a > b, b > a)]


derivative(
    logaddexp,
    [_logaddexp_gradients, lambda g, a, b: (g * ops.sigmoid(a - b), g * ops.sigmoid(b - a))],
    exact=[
        lambda xp, g, a, b: g / (1 + xp.exp(xp.where(a == b, 0, b - a))),
        lambda xp, g, a, b: g / (1 + xp.exp(xp.where(a == b, 0, a - b))),
    ],
    ulp=GRADIENT_BOUND,
)

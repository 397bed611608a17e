"""Activations that multiply x by a gate between 0 and 1: swish, and gelu in its two forms.

Each has a minimum at a negative x. Its slope is written as a multiple of the distance from there,
so that nothing cancels and the gradient is accurate even beside its zero.
"""

import math
from typing import Any, NamedTuple

from ...registry.catalog import ops
from ...registry.parameters import OneOf, Param
from ...scalar.floats import clamp
from ...scalar.formula import formula
from ...scalar.primitives import Scalar, where
from ...scalar.wide import Constant, Wide
from ..elementwise import ACTIVATION_BOUND, GRADIENT_BOUND, derivative, float_function
from ..functions.elementary import Scaled, decay, exp, expm1, is_infinite, logistic
from . import coefficients as fitted


class _LogisticGate(NamedTuple):
    """The gate sigmoid(u), where u = scale * (x + cubic * x**3)."""

    scale: Constant
    cubic: Constant
    limit: float
    """Past this size of x, the gate is 0 or 1 for any purpose."""
    minimum: Constant
    exp_at_minimum: Constant

    def rise(self, run: Wide, squares: Wide) -> Wide:
        """How much u changes over a run of x, given the change in x**3 for each unit of it."""
        return run * self.scale * (squares * self.cubic + 1) if self.cubic else run

    def value(self, x: Scalar) -> Scalar:
        """x times the gate."""
        t = Wide.of(clamp(x, -self.limit, self.limit))
        return logistic(self.rise(t, t * t)).rounded(where(x < -self.limit, -self.limit, x))

    def gradient(self, g: Scalar, x: Scalar) -> Scalar:
        """g times the slope, which is s (1 + x u' (1 - s)) for the gate s."""
        t = Wide.of(clamp(x, -self.limit, self.limit))
        small = decay(self.rise(t, t * t), is_infinite(x))
        total = small.wide() + 1
        above = total + self.rise(t, t * t * 3) * small.wide()
        # Below 0, the factor 1 + exp(u) + x u' is its own change since the minimum.
        run = (t - self.minimum).normalized()
        squares = t * t + (t + self.minimum) * self.minimum
        change = expm1(self.rise(run, squares)).wide() * self.exp_at_minimum
        below = small.times(change + self.rise(run, squares * 3))
        return below.unless(x > 0, above).over(total * total).rounded(g)


_SWISH = _LogisticGate(1, 0, 2000, *fitted.SWISH_MINIMUM)
_TANH_GELU = _LogisticGate(fitted.GELU_SCALE, fitted.GELU_CUBIC, 32, *fitted.TANH_GELU_MINIMUM)


def _exact_gated(xp: Any, x: Any, u: Any) -> Any:
    return xp.where(x == -xp.inf, -0.0, x / (1 + xp.exp(-u)))


def _exact_gated_slope(xp: Any, x: Any, u: Any, u_slope: Any) -> Any:
    slope = (1 + x * u_slope / (1 + xp.exp(u))) / (1 + xp.exp(-u))
    return xp.where(xp.isinf(x), xp.where(x > 0, 1, -0.0), slope)


@float_function(aliases="silu", exact=lambda xp, x: _exact_gated(xp, x, x), ulp=ACTIVATION_BOUND)
@formula
def swish(x: Scalar) -> Scalar:
    """y = x * sigmoid(x)."""
    return _SWISH.value(x)


@formula
def _swish_gradient(g: Scalar, x: Scalar) -> Scalar:
    return _SWISH.gradient(g, x)


derivative(
    swish,
    [_swish_gradient, lambda g, x: g * ops.sigmoid(x) * (1 + x * ops.sigmoid(-x))],
    exact=[lambda xp, g, x: g * _exact_gated_slope(xp, x, x, 1)],
    ulp=GRADIENT_BOUND,
)


def _normal_tail(x: Scalar) -> tuple[Wide, Wide, Wide, Scaled]:
    """t = |x|, 1 / (t + knee), the variable of the fitted polynomials, and exp(-t**2 / 2)."""
    t = Wide.of(clamp(abs(x), 0, fitted.NORMAL_RANGE[x.dtype]))
    inverse = t.like(1) / (t + fitted.NORMAL_KNEE)
    bell = exp((t * t).scaled(-0.5), is_infinite(x))
    return t, inverse, (t - fitted.NORMAL_KNEE) * inverse, bell


@formula
def _gelu(x: Scalar) -> Scalar:
    _, inverse, q, bell = _normal_tail(x)
    tail = bell.times(q.series(fitted.NORMAL_TAIL[x.dtype]) * inverse)
    end = fitted.NORMAL_RANGE[x.dtype]
    return tail.unless(x > 0, -tail.wide() + 1).rounded(where(x < -end, -end, x))


@formula
def _gelu_gradient(g: Scalar, x: Scalar) -> Scalar:
    t, _, q, bell = _normal_tail(x)
    run = (-t - fitted.GELU_MINIMUM).normalized()
    below = bell.times(run * q.series(fitted.GELU_SLOPE[x.dtype]))
    return below.unless(x > 0, -below.wide() + 1).rounded(g)


@formula
def _tanh_gelu(x: Scalar) -> Scalar:
    return _TANH_GELU.value(x)


@formula
def _tanh_gelu_gradient(g: Scalar, x: Scalar) -> Scalar:
    return _TANH_GELU.gradient(g, x)


def _tanh_gelu_argument(x: Any, scale: Any, cubic: Any) -> tuple[Any, Any]:
    """u and its slope."""
    return scale * x * (1 + cubic * x * x), scale * (1 + 3 * cubic * x * x)


def _exact_constants(xp: Any) -> tuple[Any, Any]:
    return xp.sqrt(8 / xp.pi), xp.divide(44715, 10**6)


def _exact_gelu(xp: Any, x: Any, approximate: str) -> Any:
    if approximate == "tanh":
        return _exact_gated(xp, x, _tanh_gelu_argument(x, *_exact_constants(xp))[0])
    return xp.where(x == -xp.inf, -0.0, x * xp.erfc(-x / xp.sqrt(2)) / 2)


def _exact_gelu_gradient(xp: Any, g: Any, x: Any, approximate: str) -> Any:
    # Further out, the slope is 1 or smaller than any number, but still has a sign for g = inf.
    x = xp.where(xp.isinf(x), x, xp.clip(x, -1000, 1000))
    if approximate == "tanh":
        return g * _exact_gated_slope(xp, x, *_tanh_gelu_argument(x, *_exact_constants(xp)))
    slope = xp.erfc(-x / xp.sqrt(2)) / 2 + x * xp.exp(-x * x / 2) / xp.sqrt(2 * xp.pi)
    return g * xp.where(xp.isinf(x), xp.where(x > 0, 1, -0.0), slope)


def _gelu_rule(g: Any, x: Any, approximate: str) -> Any:
    if approximate == "tanh":
        u, slope = _tanh_gelu_argument(x, fitted.GELU_SCALE[0], fitted.GELU_CUBIC[0])
        return g * ops.sigmoid(u) * (1 + x * slope * ops.sigmoid(-u))
    density = ops.ewexp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return g * (0.5 + 0.5 * ops.erf(x * math.sqrt(0.5)) + x * density)


@float_function(
    params={"approximate": Param(OneOf(("none", "tanh")), "none")},
    onnx="Gelu",
    exact=_exact_gelu,
    ulp=ACTIVATION_BOUND,
)
def gelu(x: Scalar, *, approximate: str) -> Any:
    """y = x times the normal distribution function of x, or its form with approximate="tanh"."""
    return _tanh_gelu(x) if approximate == "tanh" else _gelu(x)


def _gelu_formula(g: Scalar, x: Scalar, _y: None, *, approximate: str) -> Any:
    return _tanh_gelu_gradient(g, x) if approximate == "tanh" else _gelu_gradient(g, x)


derivative(
    gelu, _gelu_rule, formula=_gelu_formula, exact=[_exact_gelu_gradient], ulp=GRADIENT_BOUND
)

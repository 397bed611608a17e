"""The sine and the cosine, for arguments of any size."""

from ...registry.catalog import ops
from ...scalar.formula import formula
from ...scalar.primitives import Scalar, assume, copysign, fma, rint, where
from ...scalar.wide import Wide, two_sum
from ..elementwise import FUNCTION_BOUND, GRADIENT_BOUND, derivative, float_function
from .coefficients import COSINE, HALF_PI, SINE_RATIO, TWO_OVER_PI, TWO_OVER_PI_SCALE

_NEAR = 2.0**30
_PARTS_OF_TWO_OVER_PI = {"float32": 4, "float64": len(TWO_OVER_PI)}


def _modulo_four(x: Scalar) -> Scalar:
    """Exactly x less a multiple of 4, from -2 to 2."""
    return fma(rint(x * 0.25), -4, x)


def _reduce_near(x: Wide) -> tuple[Wide, Scalar]:
    k = rint(x.high * (1 / HALF_PI[0]))
    return (x.like(fma(k, -HALF_PI[0], x.high)) - x.like(k) * HALF_PI[1:]).normalized(), k


def _reduce_far(x: Wide) -> tuple[Wide, Scalar]:
    """Multiplies by 2 / pi a part at a time, drops whole turns, and adds up the rest exactly."""
    scaled = x.high * (1 / TWO_OVER_PI_SCALE)
    first = second = third = scaled.like(0)
    for part in TWO_OVER_PI[: _PARTS_OF_TWO_OVER_PI[x.dtype]]:
        product = scaled * part
        for term in (product, fma(scaled, part, -product)):
            first, lost = two_sum(first, _modulo_four(term))
            second, lost = two_sum(second, lost)
            third = third + lost
    k = rint(first)
    return ((x.like(first - k) + second).normalized() + third) * HALF_PI[:2], k


def _sine(size: Scalar, quarter_turns: int) -> Scalar:
    """sin(size + quarter_turns * pi / 2), from `(r, k)` with size = r + k pi / 2."""
    x = Wide.of(size)
    r, k = _reduce_near(x)
    if not assume(size < _NEAR):
        far_r, far_k = _reduce_far(x)
        r, k = far_r.unless(size < _NEAR, r), where(size < _NEAR, k, far_k)
    quadrant, square = _modulo_four(k + quarter_turns), r * r
    sine, cosine = r * square.series(SINE_RATIO[x.dtype]), square.series(COSINE[x.dtype])
    y = sine.unless(abs(quadrant) == 1, cosine)
    return y.unless((quadrant < 0) | (quadrant == 2), -y).rounded()


@float_function(onnx="Sin", exact=lambda xp, x: xp.sin(x), ulp=FUNCTION_BOUND)
@formula
def sin(x: Scalar) -> Scalar:
    """y = sin(x)."""
    return _sine(abs(x), 0) * copysign(1, x)


@float_function(onnx="Cos", exact=lambda xp, x: xp.cos(x), ulp=FUNCTION_BOUND)
@formula
def cos(x: Scalar) -> Scalar:
    """y = cos(x)."""
    return _sine(abs(x), 1)


derivative(
    sin, lambda g, x: g * ops.cos(x), exact=[lambda xp, g, x: g * xp.cos(x)], ulp=GRADIENT_BOUND
)
derivative(
    cos, lambda g, x: -g * ops.sin(x), exact=[lambda xp, g, x: -g * xp.sin(x)], ulp=GRADIENT_BOUND
)

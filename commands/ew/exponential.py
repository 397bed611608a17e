"""exp and log, to under 1 ULP."""

import math

from ...scalar.floats import (
    by_type,
    clamp,
    format_of,
    polynomial,
    scale,
    scale_normal,
    split_normal,
    split_positive,
)
from ...scalar.formula import formula
from ...scalar.primitives import Scalar, assume, fma, to_bits, where
from ..elementwise import derivative, float_function
from .coefficients import ATANH_TAIL, EXP_TAIL, LOG_TAIL

UNDER_ONE_ULP = math.nextafter(1, 0)

LOG2_E = 1.4426950408889634
LN2 = {
    "float32": (45426 / 2**16, 0.6931471805599453 - 45426 / 2**16),
    "float64": (2977044472 / 2**32, -4.2009150726810846e-11),
}
"""log(2) in two parts. The first is cut short, so that its product with any exponent is exact."""


@float_function(aliases="exp", onnx="Exp", exact=lambda xp, x: xp.exp(x), ulp=UNDER_ONE_ULP)
@formula
def ewexp(x: Scalar) -> Scalar:
    """y = exp(x)."""
    stays_normal = assume(abs(x) <= by_type(x, 86, 707))
    if not stays_normal:
        x = clamp(x, by_type(x, -110, -760), by_type(x, 90, 720))
    # exp(x) = 2**k * exp(r), where r = x - k log(2) is small.
    high, low = LN2[x.dtype]
    rounder = format_of(x).rounder
    rounded = fma(x, LOG2_E, rounder)
    k = rounded - rounder
    r = fma(k, -low, fma(k, -high, x))
    near_one = fma(fma(polynomial(r, EXP_TAIL[x.dtype]), r, 1), r, 1)
    return scale_normal(near_one, rounded) if stays_normal else scale(near_one, k)


derivative(ewexp, lambda g, y: g * y, doc="dx = g * y.", exact=[lambda xp, g, y: g * y])


@float_function(
    aliases="log",
    onnx="Log",
    exact=lambda xp, x: xp.log(x),
    domain={"x": (0, math.inf)},
    ulp=UNDER_ONE_ULP,
)
@formula
def ewlog(x: Scalar) -> Scalar:
    """y = log(x), the natural logarithm."""
    form = format_of(x)
    lowest = form.bits(form.least_normal)
    is_normal = assume(to_bits(x) - lowest < form.bits(math.inf) - lowest)
    # log(x) = k log(2) + log(1 + f), where 1 + f = x / 2**k is near 1.
    fraction, k = (split_normal if is_normal else split_positive)(x, math.sqrt(0.5))
    f = fraction - 1
    high, low = LN2[x.dtype]
    # log(1 + f) = f + correction, so that rounding errors fall on the smaller part.
    if x.dtype == "float32":
        correction = fma(f * f, polynomial(f, LOG_TAIL["float32"]), k * low)
    else:
        # With s = f / (2 + f), log(1 + f) = 2 atanh(s), and 2 s = f - (1 - s) f**2 / 2.
        s = f / (2 + f)
        correction = fma(s * s, polynomial(s * s, ATANH_TAIL["float64"]), 0.5 * f * f)
        correction = fma(-0.5 * f, f, fma(s, correction, k * low))
    y = fma(k, high, f + correction)
    if is_normal:
        return y
    return where(x < 0, math.nan, where(x == 0, -math.inf, where(x < math.inf, y, x)))


derivative(ewlog, lambda g, x: g / x, doc="dx = g / x.", exact=[lambda xp, g, x: g / x])

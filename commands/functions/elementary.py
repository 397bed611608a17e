"""exp, log and the normal distribution in wide arithmetic, for other formulas to build on."""

import math
from typing import NamedTuple

from ...scalar.floats import join, power_of_two, split, split_normal, split_positive
from ...scalar.primitives import Scalar, fma, rint, where
from ...scalar.wide import Wide, two_sum
from ..ew.exponential import LN2, LOG2_E
from .coefficients import ATANH_RATIO, EXPM1_RATIO, LOG_OF_2

_WIDEST_EXPONENT = {"float32": 400, "float64": 2300}
"""Past exp of this, no two factors of the type bring a result back into its range."""


class Scaled(NamedTuple):
    """The value fraction * 2**exponent, which may be far outside the range of float64."""

    fraction: Wide
    exponent: Scalar | None
    """None for float32, whose scaled values float64 can hold."""

    @classmethod
    def of(cls, fraction: Wide, exponent: Scalar) -> "Scaled":
        """From a fraction near 1 and a whole exponent."""
        if fraction.has_two_parts:
            return cls(fraction, exponent)
        return cls(fraction.scaled(power_of_two(exponent)), None)

    def wide(self) -> Wide:
        """The value, to add to one near 1. It must not be large, and a tiny one is not exact."""
        if self.exponent is None:
            return self.fraction
        return self.fraction.scaled(power_of_two(where(self.exponent < -900, -900, self.exponent)))

    def times(self, factor: Wide) -> "Scaled":
        """The product with a factor of ordinary size."""
        return Scaled(self.fraction * factor, self.exponent)

    def over(self, divisor: Wide) -> "Scaled":
        """The quotient by a divisor of ordinary size."""
        return Scaled(self.fraction / divisor, self.exponent)

    def unless(self, condition: Scalar, other: Wide | float) -> "Scaled":
        """`other` where the condition holds, else this value."""
        exponent = None if self.exponent is None else where(condition, 0, self.exponent)
        return Scaled(self.fraction.unless(condition, other), exponent)

    def rounded(self, *factors: Scalar) -> Scalar:
        """The product with some factors of any size, in the formula's type."""
        fraction, exponent = self
        if exponent is None:
            for factor in factors:
                fraction = fraction * Wide.of(factor)
            return fraction.rounded()
        for factor_fraction, factor_exponent in map(split, factors):
            fraction, exponent = fraction * factor_fraction, exponent + factor_exponent
        return join(fraction.rounded(), exponent)


def _reduced(t: Wide, low: float, high: float) -> tuple[Wide, Scalar]:
    """`(p, k)` with exp(t) = (1 + p) * 2**k, once t is kept within two limits."""
    t = t.unless(t.high < low, low).unless(t.high > high, high)
    k = rint(t.high * LOG2_E)
    if t.has_two_parts:
        first, second = LN2["float64"]
        rest = k * -second if t.low is None else fma(k, -second, t.low)
        r = Wide(*two_sum(fma(k, -first, t.high), rest), t.dtype)
    else:
        r = t.like(fma(k, -LOG_OF_2[0], t.high))
    return r * r.series(EXPM1_RATIO[t.dtype]), k


def exp(t: Wide, at_limit: Scalar | None = None) -> Scaled:
    """exp(t). Where `at_limit` says that t is truly infinite, it is exactly 0 or infinity."""
    limit = _WIDEST_EXPONENT[t.dtype]
    p, k = _reduced(t, -limit, limit)
    fraction = p + 1
    if at_limit is not None:
        fraction = fraction.unless(at_limit & (t.high < 0), 0)
        fraction = fraction.unless(at_limit & (t.high > 0), math.inf)
    return Scaled.of(fraction, k)


def decay(t: Wide, at_limit: Scalar | None = None) -> Scaled:
    """exp(-|t|)."""
    return exp(t.unless(t.high > 0, -t) if t.low is not None else t.like(-abs(t.high)), at_limit)


def expm1(t: Wide) -> Scaled:
    """exp(t) - 1."""
    p, k = _reduced(t, -45, 710 if t.has_two_parts else 90)
    if not t.has_two_parts:
        power = power_of_two(k)
        return Scaled(t.like(fma(p.high, power, power - 1)), None)
    return Scaled(p + (t.like(1) - power_of_two(where(k > 1000, -1000, -k))), k)


def _log_of_parts(f: Wide, k: Scalar) -> Wide:
    """log((1 + f) * 2**k), where log(1 + f) = 2 atanh(s) with s = f / (2 + f)."""
    s = f / (f + 2)
    return (s * (s * s).series(ATANH_RATIO[f.dtype]) + f.like(k) * LOG_OF_2).normalized()


def log(x: Scalar) -> Wide:
    """log(|x|), closely enough to be multiplied by any exponent of a power."""
    size = Wide.of(abs(x))
    take_apart = split_positive if size.has_two_parts else split_normal
    fraction, k = take_apart(size.high, math.sqrt(0.5))
    y = _log_of_parts(size.like(fraction - 1), k)
    return y.unless(size.high == 0, -math.inf).unless(~(size.high < math.inf), size)


def log1p(x: Wide) -> Wide:
    """log(1 + x), for a finite x above -1."""
    whole = x + 1
    fraction, k = split_normal(whole.high, math.sqrt(0.5))
    low = whole.scaled(power_of_two(where(k > 1000, -1000, -k))).low
    return _log_of_parts(Wide(fraction - 1, low, x.dtype).unless(k == 0, x), k)


def is_infinite(x: Scalar) -> Scalar:
    """Whether x is an infinity."""
    return abs(x) == math.inf


def logistic(t: Wide, at_limit: Scalar | None = None) -> Scaled:
    """1 / (1 + exp(-t))."""
    small = decay(t, at_limit)
    return small.unless(t.high > 0, 1).over(small.wide() + 1)


def logistic_slope(t: Wide, at_limit: Scalar) -> Scaled:
    """The derivative of the logistic function."""
    small = decay(t, at_limit)
    total = small.wide() + 1
    return small.over(total * total)


def log_sum_exp(larger: Scalar, difference: Wide) -> Scalar:
    """log(exp(a) + exp(b)), from the larger of the two and their difference."""
    small = decay(difference)
    y = (log1p(small.wide()) + Wide.of(larger)).rounded()
    if small.exponent is not None:
        y = where(small.exponent < -100, larger + small.rounded(), y)  # log1p(e) is e there
    return where(difference.high != difference.high, math.nan, y)

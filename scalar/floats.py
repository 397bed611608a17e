"""Taking float32 and float64 values apart into fractions and exponents, and joining them again."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from .primitives import Operand, Scalar, convert, copysign, fma, from_bits, to_bits, where


class Format(NamedTuple):
    """A binary floating-point format."""

    fraction_bits: int
    bias: int
    code: str
    """Its letter in Python's `struct`."""

    @property
    def least_normal(self) -> float:
        """The smallest value that has full precision."""
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, which lands in the sum's low bits."""
        return 1.5 * 2.0**self.fraction_bits

    def bits(self, number: float) -> int:
        """The bits of a number, once it is rounded to this format."""
        return int.from_bytes(struct.pack(f">{self.code}", number))


_FORMATS = {"float32": Format(23, 127, "f"), "float64": Format(52, 1023, "d")}


def format_of(x: Scalar) -> Format:
    """The format of a scalar's type."""
    return _FORMATS[x.dtype]


def by_type(x: Scalar, for_float32: float, for_float64: float) -> float:
    """One of two numbers, by the type of x."""
    return for_float32 if x.dtype == "float32" else for_float64


def is_finite(x: Scalar) -> Scalar:
    """Whether x is neither infinite nor NaN."""
    return abs(x) < math.inf


def clamp(x: Scalar, low: Operand, high: Operand) -> Scalar:
    """x, kept within two limits. NaN passes through."""
    x = where(x < low, low, x)
    return where(x > high, high, x)


def scale_normal(x: Scalar, rounded: Scalar) -> Scalar:
    """x * 2**k, where `rounded` is k plus the format's rounder, and x and the result are normal."""
    return from_bits(to_bits(x) + (to_bits(rounded) << format_of(x).fraction_bits))


def power_of_two(exponent: Scalar) -> Scalar:
    """2**exponent, which must be a normal value."""
    return scale_normal(exponent.like(1), exponent + format_of(exponent).rounder)


def scale(x: Scalar, exponent: Scalar) -> Scalar:
    """x * 2**exponent with one rounding, for x near 1 and up to twice the normal exponents."""
    rounder = format_of(x).rounder
    half = fma(exponent, 0.5, rounder)
    return x * scale_normal(x.like(1), half) * power_of_two(exponent - (half - rounder))


def split_normal(x: Scalar, lowest: float) -> tuple[Scalar, Scalar]:
    """`(m, e)` with x = m * 2**e and m in [lowest, 2 * lowest), for a positive, normal x."""
    form = format_of(x)
    offset = to_bits(x) + (form.bits(1) - form.bits(lowest))
    field = offset >> form.fraction_bits
    fraction = from_bits((offset & (1 << form.fraction_bits) - 1) + form.bits(lowest))
    if x.dtype == "float32":
        return fraction, convert(convert(field, "int32") - form.bias, "float32")
    # AVX2 cannot convert 64-bit integers, so the field goes into the low bits of 2**52.
    return fraction, from_bits(field | form.bits(2.0**52)) - (2.0**52 + form.bias)


def split_positive(x: Scalar, lowest: float) -> tuple[Scalar, Scalar]:
    """As `split_normal`, for subnormals too."""
    tiny = abs(x) < format_of(x).least_normal
    fraction, exponent = split_normal(where(tiny, x * 2.0**64, x), lowest)
    return fraction, exponent - where(tiny, x.like(64), 0)


def split(x: Scalar) -> tuple[Scalar, Scalar]:
    """`(m, e)` with x = m * 2**e and |m| in [1, 2). Zeros, infinities and NaN are their own m."""
    fraction, exponent = split_positive(abs(x), 1)
    ordinary = (x != 0) & is_finite(x)
    return where(ordinary, copysign(fraction, x), x), where(ordinary, exponent, 0)


def join(fraction: Scalar, exponent: Scalar) -> Scalar:
    """fraction * 2**exponent, for a fraction near 1 and any whole exponent."""
    limit = by_type(fraction, 200, 1200)
    return scale(fraction, clamp(exponent, -limit, limit))


def polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """From the lowest power up. The processor overlaps the chains of odd and of even terms."""
    square = x * x
    odd, even = (_horner(square, coefficients[start::2]) for start in (1, 2))
    return fma(fma(even, x, odd), x, coefficients[0])


def _horner(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total

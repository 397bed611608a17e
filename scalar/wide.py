"""Arithmetic in about twice the precision of a formula's type, so that it can round just once.

For float32 that is plain float64. For float64, each value carries what its roundings lost.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .floats import is_finite, polynomial
from .primitives import Scalar, convert, fma, where

Constant = float | tuple[float, float]
"""A number, or a number and what rounding it to float64 lost."""


def two_sum(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """a + b, and exactly what its rounding lost."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


class Wide(NamedTuple):
    """The value high + low. Beside an infinity or a NaN, `high` alone has the IEEE result."""

    high: Scalar
    low: Scalar | None
    """None where it is zero, as it always is for float32."""
    dtype: str
    """The type of the formula."""

    @classmethod
    def of(cls, x: Scalar) -> "Wide":
        """An operand of a formula."""
        return cls(convert(x, "float64"), None, x.dtype)

    @property
    def has_two_parts(self) -> bool:
        """Whether roundings are kept track of."""
        return self.dtype == "float64"

    def like(self, other: "Wide | Scalar | Constant") -> "Wide":
        """A float64 scalar or a constant, in this arithmetic."""
        if isinstance(other, Wide):
            return other
        if isinstance(other, tuple):
            low = self.high.like(other[1]) if self.has_two_parts and other[1] else None
            return Wide(self.high.like(other[0]), low, self.dtype)
        return Wide(self.high.like(other), None, self.dtype)

    def rounded(self) -> Scalar:
        """The nearest value of the formula's type."""
        if self.low is None:
            return convert(self.high, self.dtype)
        return where(is_finite(self.low) & (self.low != 0), self.high + self.low, self.high)

    def normalized(self) -> "Wide":
        """The same value, with all that `high` can hold in it, as is needed after cancellation."""
        return self if self.low is None else Wide(*two_sum(self.high, self.low), self.dtype)

    def scaled(self, power_of_two: Scalar | float) -> "Wide":
        """The exact product with a power of two, of either sign."""
        low = None if self.low is None else self.low * power_of_two
        return Wide(self.high * power_of_two, low, self.dtype)

    def unless(self, condition: Scalar, other: "Wide | Scalar | Constant") -> "Wide":
        """`other` where the condition holds, else this value."""
        other, low = self.like(other), None
        if self.low is not None or other.low is not None:
            low = where(condition, *(0 if x.low is None else x.low for x in (other, self)))
        return Wide(where(condition, other.high, self.high), low, self.dtype)

    def __neg__(self) -> "Wide":
        return Wide(-self.high, None if self.low is None else -self.low, self.dtype)

    def __add__(self, other: "Wide | Scalar | Constant") -> "Wide":  # type: ignore[override]
        other = self.like(other)
        if not self.has_two_parts:
            return self.like(self.high + other.high)
        high, low = two_sum(self.high, other.high)
        for part in (self.low, other.low):
            low = low if part is None else low + part
        return Wide(high, low, self.dtype)

    def __sub__(self, other: "Wide | Scalar | Constant") -> "Wide":
        other = self.like(other)
        return self + -other if self.has_two_parts else self.like(self.high - other.high)

    def __mul__(self, other: "Wide | Scalar | Constant") -> "Wide":  # type: ignore[override]
        other = self.like(other)
        high = self.high * other.high
        if not self.has_two_parts:
            return self.like(high)
        low = fma(self.high, other.high, -high)
        for first, second in ((self, other), (other, self)):
            low = low if second.low is None else fma(first.high, second.low, low)
        return Wide(high, low, self.dtype)

    def __truediv__(self, other: "Wide") -> "Wide":
        if not self.has_two_parts:
            return self.like(self.high / other.high)
        inverse = 1 / other.high
        high = self.high * inverse
        rest = fma(-high, other.high, self.high)
        rest = rest if self.low is None else rest + self.low
        rest = rest if other.low is None else fma(-high, other.low, rest)
        return Wide(high, rest * inverse, self.dtype)

    def series(self, coefficients: Sequence[Constant]) -> "Wide":
        """A polynomial, from the lowest power up. Terms past the two-part ones need no care."""
        small = [each for each in coefficients if not isinstance(each, tuple)]
        total = self.like(polynomial(self.high, small))
        for coefficient in reversed(coefficients[: -len(small)]):
            total = total * self + coefficient
        return total

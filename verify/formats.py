"""The four float formats, and their bits."""

import math
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from ..registry.dtypes import FLOATS
from ..registry.errors import DTypeError
from ..runtime.tensors import Array


class FloatFormat(NamedTuple):
    """A binary floating-point format."""

    dtype: np.dtype[Any]
    unsigned: np.dtype[Any]
    """The integer type of its bits."""
    precision: int
    """The significand's bits, the hidden one included."""
    least: float
    """The smallest subnormal."""
    least_normal: float
    greatest: float

    @property
    def eps(self) -> float:
        """The spacing above 1."""
        return 2.0 ** (1 - self.precision)

    @property
    def last_places(self) -> tuple[int, int]:
        """The exponents of 1 ULP at the least and at the greatest value."""
        return math.frexp(self.least)[1] - 1, math.frexp(self.greatest)[1] - self.precision

    def last_place(self, values: Array) -> Array:
        """The exponent of 1 ULP at each of some wider values."""
        sizes = np.clip(abs(values), self.least_normal, self.greatest)
        return np.asarray(np.frexp(sizes)[1] - self.precision)

    def nearest(self, values: Array) -> Array:
        """Wider values, rounded once to this format but kept in their own type."""
        exponent = self.last_place(values)
        rounded = np.ldexp(np.rint(np.ldexp(values, -exponent)), exponent)
        return np.where(abs(rounded) > self.greatest, rounded * np.inf, rounded)

    def bits(self, values: Any) -> Array:
        """The bit patterns of values, once they are rounded to this format."""
        return np.asarray(values).astype(self.dtype, copy=False).view(self.unsigned)

    def specials(self) -> Array:
        """Zeros, infinities, NaN, ones, and the ends of the subnormal and the normal range."""
        top_subnormal = self.least_normal - self.least
        sizes = [0, 1, np.inf, self.least, top_subnormal, self.least_normal, self.greatest]
        return np.array([*sizes, *np.negative(sizes), np.nan]).astype(self.dtype)


@cache
def float_format(dtype: Any) -> FloatFormat:
    """The format of a float type, by name or NumPy dtype."""
    name = getattr(dtype, "name", dtype)
    if name not in FLOATS:
        raise DTypeError(f"{name} is no float type; those are {', '.join(FLOATS)}")
    # ml_dtypes is slow to import, and a float32 probe has no use for it.
    info = import_module("ml_dtypes" if name == "bfloat16" else "numpy").finfo(name)
    limits = map(float, (info.smallest_subnormal, info.smallest_normal, info.max))
    return FloatFormat(np.dtype(name), np.dtype(f"uint{info.bits}"), info.nmant + 1, *limits)


def differing(first: Array, second: Array) -> Array:
    """Where two arrays of one type differ in their bits, NaN payloads aside."""
    unsigned = f"u{first.itemsize}"
    different: Array = first.view(unsigned) != second.view(unsigned)
    if different.any():
        with np.errstate(invalid="ignore"):
            different &= (first == first) | (second == second)
    return different

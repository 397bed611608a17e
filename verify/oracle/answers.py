"""Exact values in units of the last place, and how far results are from them."""

from functools import cached_property

import attrs
import numpy as np

from ...runtime.tensors import Array
from ..formats import FloatFormat

CORRECTLY_ROUNDED = 0.5


@attrs.frozen(slots=False)
class Answer:
    """An output's exact values: `(units + rest) * 2**exponent`, where 2**exponent is 1 ULP."""

    format: FloatFormat
    units: Array
    rest: Array
    exponent: Array

    @cached_property
    def rounded(self) -> Array:
        """The nearest values of the type, with ties to even."""
        with np.errstate(all="ignore"):
            return np.asarray(np.ldexp(self.units, self.exponent)).astype(self.format.dtype)

    @cached_property
    def fits(self) -> Array:
        """Where the exact value lies between the smallest subnormal and the greatest value."""
        with np.errstate(all="ignore"):
            size, outward = abs(self.rounded.astype(np.float64)), self.units * self.rest
            least, greatest = self.format.least, self.format.greatest
            fits: Array = (size >= least) & (size <= greatest)
            fits &= ((size != least) | (outward >= 0)) & ((size != greatest) | (outward <= 0))
            return fits

    def ulp_error(self, results: Array) -> Array:
        """How far results are from the exact values. A wrong infinity or NaN is infinitely far."""
        with np.errstate(all="ignore"):
            units = np.ldexp(results.astype(np.float64), -self.exponent)
            error = np.asarray(abs(units - self.units - self.rest))
            right = results == self.rounded
            # A tie that went the wrong way is not correctly rounded, though it is only half off.
            np.maximum(error, np.nextafter(CORRECTLY_ROUNDED, 1) * ~right, out=error)
            right |= np.isnan(results) & np.isnan(self.units)
            unmeasured = ~np.isfinite(error)
            error[unmeasured] = 0
            if (wrong := unmeasured & ~right).any():
                # Just past the greatest value, an infinity is the next value up.
                greatest = abs(self.rounded) == self.format.greatest
                near = greatest & ~self.fits & (units * self.units == np.inf)
                error[wrong] = np.where(near, 1 - abs(self.rest), np.inf)[wrong]
            return error

    def far_from(self, results: Array, ulps: float) -> Array:
        """Where results are off by over `ulps` and by over a quarter of the exact value."""
        with np.errstate(all="ignore"):
            # An infinity is no further than the greatest value from anything that fits.
            greatest = self.format.greatest
            finite = np.clip(results.astype(np.float64), -greatest, greatest)
            errors = np.minimum(self.ulp_error(results), self.ulp_error(finite))
            size = np.nan_to_num(abs(self.units), posinf=0)
            return np.asarray(errors > np.maximum(ulps, size / 4))

    def wrong_zeros(self, results: Array) -> Array:
        """Where a result is rightly zero, but of the wrong sign."""
        sign = self.format.bits(-0.0)
        wrong: Array = self.format.bits(results) ^ self.format.bits(self.rounded) == sign
        return np.asarray(wrong & (self.units == 0))

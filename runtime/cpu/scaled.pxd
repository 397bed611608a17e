"""Floats with an exponent of their own, whose products neither overflow nor underflow."""

from libc.float cimport DBL_MIN
from libc.math cimport fabs
from libc.stdint cimport int64_t, uint64_t

from .primitives cimport bits_of_double, double_of_bits

cdef enum:
    BIAS = 1023
    SPECIAL = 2047      # the exponent field of an infinity or a NaN
    FRACTION_BITS = 52
    FARTHEST = 1100     # scaled by more powers of two than this, a mantissa is zero or infinite

# The value is mantissa * 2**exponent. Zeros, infinities and NaN are all in the mantissa.
cdef struct Scaled:
    double mantissa
    int64_t exponent


cdef inline double power_of_two(int64_t exponent) noexcept nogil:
    return double_of_bits(<uint64_t>(exponent + BIAS) << FRACTION_BITS)


cdef inline Scaled normalised(Scaled value) noexcept nogil:
    """The same value with a mantissa from 1 to 2. The given mantissa is not subnormal."""
    cdef uint64_t bits = bits_of_double(value.mantissa)
    cdef int64_t field = bits >> FRACTION_BITS & SPECIAL
    cdef int64_t shift = field - BIAS if <uint64_t>(field - 1) < SPECIAL - 1 else 0
    return Scaled(double_of_bits(bits - (<uint64_t>shift << FRACTION_BITS)), value.exponent + shift)


cdef inline Scaled as_scaled(double value) noexcept nogil:
    cdef int64_t lift = FRACTION_BITS if fabs(value) < DBL_MIN else 0
    return normalised(Scaled(value * power_of_two(lift), -lift))


cdef inline Scaled scaled_product(Scaled first, Scaled second) noexcept nogil:
    """The mantissa grows by up to a bit, so normalise it at least once in a thousand factors."""
    return Scaled(first.mantissa * second.mantissa, first.exponent + second.exponent)


cdef inline double unscaled(Scaled value) noexcept nogil:
    """The nearest float64 to a normalised value. Only the second factor can round."""
    cdef int64_t exponent = min(max(value.exponent, -FARTHEST), FARTHEST)
    return value.mantissa * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1))

"""float32 and float64 under one set of names, without branches that stop vectorisation."""

from libc.float cimport DBL_MIN, FLT_MIN
from libc.math cimport INFINITY, fabs, fabsf, fma, fmaf
from libc.stdint cimport uint32_t, uint64_t

from ...runtime.cpu.loops cimport real
from ...runtime.cpu.primitives cimport bits_of_double, bits_of_float, double_of_bits, float_of_bits


cdef inline real by_type(real _, double for_float, double for_double) noexcept nogil:
    return <real>(for_float if real is float else for_double)


cdef inline real multiply_add(real a, real b, real c) noexcept nogil:
    if real is float:
        return fmaf(a, b, c)
    else:
        return fma(a, b, c)


cdef inline real magnitude(real x) noexcept nogil:
    if real is float:
        return fabsf(x)
    else:
        return fabs(x)


cdef inline bint is_finite(real x) noexcept nogil:
    return magnitude(x) < <real>INFINITY


cdef inline bint is_below_normal(real x) noexcept nogil:
    return magnitude(x) < by_type(x, FLT_MIN, DBL_MIN)


cdef inline real clamp(real x, real low, real high) noexcept nogil:
    """NaN passes through."""
    x = low if x < low else x
    return high if x > high else x


cdef inline real rounder(real x) noexcept nogil:
    """Adding this rounds a small number to an integer, which lands in the sum's low bits."""
    return by_type(x, 1.5 * 2.0 ** 23, 1.5 * 2.0 ** 52)


cdef inline real scale_normal(real x, real rounded) noexcept nogil:
    """x * 2**k, where `rounded` is k + `rounder`, and x and the result are normal."""
    if real is float:
        return float_of_bits(bits_of_float(x) + (bits_of_float(rounded) << 23))
    else:
        return double_of_bits(bits_of_double(x) + (bits_of_double(rounded) << 52))


cdef inline real scale(real x, real exponent) noexcept nogil:
    """x * 2**exponent with one rounding, for x near 1 and up to twice the normal exponents."""
    cdef real half = multiply_add(exponent, <real>0.5, rounder(x))
    cdef real rest = exponent - (half - rounder(x)) + rounder(x)
    return x * scale_normal(<real>1, half) * scale_normal(<real>1, rest)


cdef inline real split_normal(real x, real lowest, real* exponent) noexcept nogil:
    """The m in [lowest, 2 * lowest) with x = m * 2**exponent, for a positive, normal x."""
    cdef uint32_t offset
    cdef uint64_t wide
    if real is float:
        offset = bits_of_float(x) + (bits_of_float(1) - bits_of_float(lowest))
        exponent[0] = <float>(<int>(offset >> 23) - 127)
        return float_of_bits((offset & 0x7fffffU) + bits_of_float(lowest))
    else:
        wide = bits_of_double(x) + (bits_of_double(1) - bits_of_double(lowest))
        # AVX2 cannot convert 64-bit integers, so the field goes into the low bits of 2**52.
        exponent[0] = double_of_bits(wide >> 52 | bits_of_double(2.0 ** 52)) - (2.0 ** 52 + 1023)
        return double_of_bits((wide & 0xfffffffffffffULL) + bits_of_double(lowest))


cdef inline real split_positive(real x, real lowest, real* exponent) noexcept nogil:
    """As `split_normal`, for subnormals too."""
    cdef bint tiny = is_below_normal(x)
    cdef real fraction = split_normal(x * <real>(2.0 ** 64) if tiny else x, lowest, exponent)
    exponent[0] -= <real>64 if tiny else <real>0
    return fraction

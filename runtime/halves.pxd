"""The two 16-bit floats, to and from float32."""

from libc.math cimport fabsf
from libc.stdint cimport int32_t, uint16_t, uint32_t

from nnc.runtime.primitives cimport bits_of_float, float_of_bits

cdef enum:
    FLOAT_INFINITY = 0x7f800000
    HALF_INFINITY = 0x7c00
    HALF_QUIET_NAN = 0x7e00
    EXPONENT_SHIFT = (127 - 15) << 23  # between the exponent biases of float32 and float16
    SMALLEST_NORMAL_HALF = (127 - 14) << 23
    HALF_OVERFLOW = (127 + 16) << 23


cdef inline float float_of_half(uint32_t half) noexcept nogil:
    cdef uint32_t magnitude = half & 0x7fffU
    cdef uint32_t bits = (magnitude << 13) + EXPONENT_SHIFT
    if magnitude >= HALF_INFINITY:
        bits |= FLOAT_INFINITY
    if magnitude < 0x400U:
        bits = bits_of_float(<float><int32_t>magnitude * <float>(2.0 ** -24))
    return float_of_bits(bits | (half & 0x8000U) << 16)


cdef inline uint32_t round_off(uint32_t bits, int count) noexcept nogil:
    """Drop the low `count` bits, to nearest and ties to even."""
    return (bits + (1U << (count - 1)) - 1U + (bits >> count & 1U)) >> count


cdef inline uint16_t half_of_float(float value) noexcept nogil:
    cdef uint32_t magnitude = bits_of_float(fabsf(value))
    cdef uint32_t half = round_off(magnitude - EXPONENT_SHIFT, 13)
    if magnitude < SMALLEST_NORMAL_HALF:
        # Floats from 0.5 up are spaced as float16 subnormals are, so the addition rounds for us.
        half = bits_of_float(fabsf(value) + <float>0.5) - bits_of_float(0.5)
    if magnitude >= HALF_OVERFLOW:
        half = HALF_QUIET_NAN if magnitude > FLOAT_INFINITY else HALF_INFINITY
    return <uint16_t>(half | bits_of_float(value) >> 16 & 0x8000U)


cdef inline float float_of_bfloat(uint32_t bits) noexcept nogil:
    return float_of_bits(bits << 16)


cdef inline uint16_t bfloat_of_float(float value) noexcept nogil:
    # Rounding could carry a NaN's payload into its sign.
    return <uint16_t>round_off(bits_of_float(value) if value == value else 0x7fc00000U, 16)

"""The two 16-bit floats, to and from float32."""

from libc.math cimport fabsf
from libc.stdint cimport int32_t, uint16_t, uint32_t

from .primitives cimport (
    HALF_LANES, bits_of_float, float_of_bits, narrow_halves, widen_halves,
)

cdef enum:
    FLOAT_INFINITY = 0x7f800000
    HALF_INFINITY = 0x7c00
    HALF_QUIET_NAN = 0x7e00
    EXPONENT_SHIFT = (127 - 15) << 23  # between the exponent biases of float32 and float16
    SMALLEST_NORMAL_HALF = (127 - 14) << 23
    HALF_OVERFLOW = (127 + 16) << 23

cdef struct Float16:
    uint16_t bits

cdef struct BFloat16:
    uint16_t bits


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


cdef inline bint fills_a_vector(Py_ssize_t count) noexcept nogil:
    """If so, the last vector can overlap the one before, and no value is left over."""
    return 0 < HALF_LANES <= count


cdef inline void floats_of_halves(float* floats, uint16_t* halves, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    if fills_a_vector(count):
        for i in range((count - 1) // max(HALF_LANES, 1)):
            widen_halves(floats + i * HALF_LANES, halves + i * HALF_LANES)
        widen_halves(floats + count - HALF_LANES, halves + count - HALF_LANES)
    else:
        for i in range(count):
            floats[i] = float_of_half(halves[i])


cdef inline void halves_of_floats(uint16_t* halves, float* floats, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    if fills_a_vector(count):
        for i in range((count - 1) // max(HALF_LANES, 1)):
            narrow_halves(halves + i * HALF_LANES, floats + i * HALF_LANES)
        narrow_halves(halves + count - HALF_LANES, floats + count - HALF_LANES)
    else:
        for i in range(count):
            halves[i] = half_of_float(floats[i])


cdef inline float float_of_bfloat(uint32_t bits) noexcept nogil:
    return float_of_bits(bits << 16)


cdef inline uint16_t bfloat_of_float(float value) noexcept nogil:
    # Rounding could carry a NaN's payload into its sign.
    return <uint16_t>round_off(bits_of_float(value) if value == value else 0x7fc00000U, 16)

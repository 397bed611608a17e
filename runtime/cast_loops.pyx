"""Conversions between element types. LOOPS is keyed by (target, source)."""

from libc.math cimport fabs, fabsf
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)

from nnc.runtime.loops cimport Block, name_of, number, publish
from nnc.runtime.primitives cimport (
    HAS_HALF, bits_of_float, float_of_bits, narrow_halves, widen_halves,
)

ctypedef fused source_t:
    float
    double
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef enum:
    FLOAT_INFINITY = 0x7f800000
    HALF_INFINITY = 0x7c00
    HALF_QUIET_NAN = 0x7e00
    EXPONENT_SHIFT = (127 - 15) << 23  # between the exponent biases of float32 and float16
    SMALLEST_NORMAL_HALF = (127 - 14) << 23
    HALF_OVERFLOW = (127 + 16) << 23

LOOPS = {}


cdef void convert(Block* block, source_t** inputs, number** outputs) noexcept nogil:
    cdef source_t* x = inputs[0]
    cdef number* y = outputs[0]
    cdef Py_ssize_t i
    for i in range(block.length):
        y[i] = <number>x[i]


cdef void round_to_odd(Block* block, double** inputs, float** outputs) noexcept nogil:
    """To float32 in a way that a second rounding, to 16 bits, is as good as a single one."""
    cdef double* x = inputs[0]
    cdef float* y = outputs[0]
    cdef Py_ssize_t i
    cdef float nearest
    cdef uint32_t toward_zero
    for i in range(block.length):
        nearest = <float>x[i]
        toward_zero = bits_of_float(nearest) - (<double>fabsf(nearest) > fabs(x[i]))
        y[i] = float_of_bits(toward_zero | (<double>nearest != x[i]))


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


cdef void widen_float16(Block* block, uint16_t** inputs, float** outputs) noexcept nogil:
    cdef uint16_t* x = inputs[0]
    cdef float* y = outputs[0]
    cdef Py_ssize_t i, vectors = block.length // 8 if HAS_HALF else 0
    for i in range(vectors):
        widen_halves(y + 8 * i, x + 8 * i)
    for i in range(8 * vectors, block.length):
        y[i] = float_of_half(x[i])


cdef void narrow_float16(Block* block, float** inputs, uint16_t** outputs) noexcept nogil:
    cdef float* x = inputs[0]
    cdef uint16_t* y = outputs[0]
    cdef Py_ssize_t i, vectors = block.length // 8 if HAS_HALF else 0
    for i in range(vectors):
        narrow_halves(y + 8 * i, x + 8 * i)
    for i in range(8 * vectors, block.length):
        y[i] = half_of_float(x[i])


cdef void widen_bfloat16(Block* block, uint16_t** inputs, float** outputs) noexcept nogil:
    cdef uint16_t* x = inputs[0]
    cdef float* y = outputs[0]
    cdef Py_ssize_t i
    for i in range(block.length):
        y[i] = float_of_bits(<uint32_t>x[i] << 16)


cdef void narrow_bfloat16(Block* block, float** inputs, uint16_t** outputs) noexcept nogil:
    cdef float* x = inputs[0]
    cdef uint16_t* y = outputs[0]
    cdef Py_ssize_t i
    cdef uint32_t bits
    for i in range(block.length):
        # Rounding could carry a NaN's payload into its sign.
        bits = bits_of_float(x[i]) if x[i] == x[i] else 0x7fc00000U
        y[i] = <uint16_t>round_off(bits, 16)


cdef publish_conversion(str name, source_t* source, number* target):
    cdef void (*function)(Block*, source_t**, number**) noexcept nogil
    if (source_t is float or source_t is double) and not (number is float or number is double):
        return  # no command turns floats into integers
    else:
        function = convert
        publish(LOOPS, name_of(target), name, <void*>function, 1)


cdef publish_conversions(str name, source_t* source):
    publish_conversion(name, source, <float*>NULL)
    publish_conversion(name, source, <double*>NULL)
    publish_conversion(name, source, <uint8_t*>NULL)
    publish_conversion(name, source, <uint16_t*>NULL)
    publish_conversion(name, source, <uint32_t*>NULL)
    publish_conversion(name, source, <uint64_t*>NULL)


publish_conversions[float]("float32", NULL)
publish_conversions[double]("float64", NULL)
publish_conversions[int8_t]("int8", NULL)
publish_conversions[int16_t]("int16", NULL)
publish_conversions[int32_t]("int32", NULL)
publish_conversions[int64_t]("int64", NULL)
publish_conversions[uint8_t]("uint8", NULL)
publish_conversions[uint16_t]("uint16", NULL)
publish_conversions[uint32_t]("uint32", NULL)
publish_conversions[uint64_t]("uint64", NULL)
publish(LOOPS, "odd float32", "float64", <void*>round_to_odd, 3)
publish(LOOPS, "float32", "float16", <void*>widen_float16, 1)
publish(LOOPS, "float16", "float32", <void*>narrow_float16, 1)
publish(LOOPS, "float32", "bfloat16", <void*>widen_bfloat16, 1)
publish(LOOPS, "bfloat16", "float32", <void*>narrow_bfloat16, 2)

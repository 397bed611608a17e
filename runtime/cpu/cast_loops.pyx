"""Conversions between element types. LOOPS is keyed by (target, source)."""

from libc.math cimport fabs, fabsf
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)

from .halves cimport bfloat_of_float, float_of_bfloat, floats_of_halves, halves_of_floats
from .loops cimport Block, name_of, number, publish
from .primitives cimport bits_of_float, float_of_bits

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


cdef void widen_float16(Block* block, uint16_t** inputs, float** outputs) noexcept nogil:
    floats_of_halves(outputs[0], inputs[0], block.length)


cdef void narrow_float16(Block* block, float** inputs, uint16_t** outputs) noexcept nogil:
    halves_of_floats(outputs[0], inputs[0], block.length)


cdef void widen_bfloat16(Block* block, uint16_t** inputs, float** outputs) noexcept nogil:
    cdef uint16_t* x = inputs[0]
    cdef float* y = outputs[0]
    cdef Py_ssize_t i
    for i in range(block.length):
        y[i] = float_of_bfloat(x[i])


cdef void narrow_bfloat16(Block* block, float** inputs, uint16_t** outputs) noexcept nogil:
    cdef float* x = inputs[0]
    cdef uint16_t* y = outputs[0]
    cdef Py_ssize_t i
    for i in range(block.length):
        y[i] = bfloat_of_float(x[i])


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

"""Runs of items of any type and byte order, to and from the type that a product works in."""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from ...runtime.cpu.halves cimport (
    bfloat_of_float, float_of_bfloat, float_of_half, floats_of_halves, half_of_float,
    halves_of_floats,
)
from ...runtime.cpu.primitives cimport bits_of_double, bits_of_float, double_of_bits, float_of_bits
from .blocks cimport BFLOAT16, BOOL, FLOAT, FLOAT16, SIGNED, Encoding


cdef extern from * nogil:
    uint64_t swap_bytes "__builtin_bswap64"(uint64_t bits)

# Integers wrap, so one unsigned type serves them all.
ctypedef fused number:
    float
    double
    uint64_t

cdef union Item:
    uint8_t one
    uint16_t two
    uint32_t four
    uint64_t eight


cdef inline uint64_t reordered(uint64_t bits, Encoding* encoding) noexcept nogil:
    return swap_bytes(bits) >> (64 - 8 * encoding.itemsize) if encoding.swapped else bits


cdef inline uint64_t read_bits(char* source, Encoding* encoding) noexcept nogil:
    cdef Item item
    if encoding.itemsize == 1:
        return <uint8_t>source[0]
    if encoding.itemsize == 2:
        memcpy(&item.two, source, 2)
        return reordered(item.two, encoding)
    if encoding.itemsize == 4:
        memcpy(&item.four, source, 4)
        return reordered(item.four, encoding)
    memcpy(&item.eight, source, 8)
    return reordered(item.eight, encoding)


cdef inline void write_bits(char* target, uint64_t bits, Encoding* encoding) noexcept nogil:
    cdef Item item
    bits = reordered(bits, encoding)
    if encoding.itemsize == 1:
        target[0] = <char>bits
    elif encoding.itemsize == 2:
        item.two = <uint16_t>bits
        memcpy(target, &item.two, 2)
    elif encoding.itemsize == 4:
        item.four = <uint32_t>bits
        memcpy(target, &item.four, 4)
    else:
        memcpy(target, &bits, 8)


cdef inline void decode(number* value, uint64_t bits, Encoding* encoding) noexcept nogil:
    cdef int unused = 64 - 8 * encoding.itemsize
    if encoding.kind == FLOAT16:
        value[0] = <number>float_of_half(<uint32_t>bits)
    elif encoding.kind == BFLOAT16:
        value[0] = <number>float_of_bfloat(<uint32_t>bits)
    elif encoding.kind == FLOAT:
        value[0] = <number>(float_of_bits(<uint32_t>bits) if unused else double_of_bits(bits))
    elif encoding.kind == SIGNED:
        value[0] = <number>(<int64_t>(bits << unused) >> unused)
    else:
        value[0] = <number>(bits != 0 if encoding.kind == BOOL else bits)


cdef inline uint64_t encode(number value, Encoding* encoding) noexcept nogil:
    if number is uint64_t:
        return value
    elif number is double:
        return bits_of_double(value)
    elif encoding.kind == FLOAT16:
        return half_of_float(value)
    elif encoding.kind == BFLOAT16:
        return bfloat_of_float(value)
    else:
        return value != 0 if encoding.kind == BOOL else bits_of_float(value)


cdef inline bint are_dense_halves(Py_ssize_t stride, Encoding* encoding) noexcept nogil:
    return encoding.native and stride == 2 and encoding.kind in (FLOAT16, BFLOAT16)


cdef inline void read_run(
    number* values, char* source, Py_ssize_t count, Py_ssize_t stride, Encoding* encoding
) noexcept nogil:
    cdef Py_ssize_t i
    cdef number value
    if encoding.plain and not stride:
        value = (<number*>source)[0]
        for i in range(count):
            values[i] = value
    elif encoding.plain and stride == 2 * sizeof(number):
        for i in range(count):
            values[i] = (<number*>source)[2 * i]
    elif encoding.plain:
        for i in range(count):
            values[i] = (<number*>(source + i * stride))[0]
    elif number is not float or not are_dense_halves(stride, encoding):
        for i in range(count):
            decode(values + i, read_bits(source + i * stride, encoding), encoding)
    elif encoding.kind == FLOAT16:
        floats_of_halves(<float*>values, <uint16_t*>source, count)
    else:
        for i in range(count):
            values[i] = <number>float_of_bfloat((<uint16_t*>source)[i])


cdef inline void write_run(
    number* values, char* target, Py_ssize_t count, Py_ssize_t stride, Encoding* encoding
) noexcept nogil:
    cdef Py_ssize_t i
    if encoding.plain:
        for i in range(count):
            (<number*>(target + i * stride))[0] = values[i]
    elif number is not float or not are_dense_halves(stride, encoding):
        for i in range(count):
            write_bits(target + i * stride, encode(values[i], encoding), encoding)
    elif encoding.kind == FLOAT16:
        halves_of_floats(<uint16_t*>target, <float*>values, count)
    else:
        for i in range(count):
            (<uint16_t*>target)[i] = bfloat_of_float(<float>values[i])

"""What the engine and the builds for each CPU level know of each other."""

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

# Integers wrap, so the unsigned loops serve the signed types too.
ctypedef fused number:
    float
    double
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef struct Block:
    Py_ssize_t length
    int uniform  # bit i: input i is a single value, which the loop must allow

# Each input and output is `length` aligned, contiguous elements. No output overlaps anything.
ctypedef void (*loop_t)(Block* block, char** inputs, char** outputs) noexcept nogil

cdef struct Plane:
    char* data
    Py_ssize_t row_stride
    Py_ssize_t column_stride

cdef struct Moves:
    void (*copy)(
        Plane target, Plane source, Py_ssize_t rows, Py_ssize_t columns, int itemsize
    ) noexcept nogil
    void (*copy_bytes)(char* target, char* source, Py_ssize_t size) noexcept nogil
    void (*stream)(char* target, char* source, Py_ssize_t size) noexcept nogil
    void (*swap_bytes)(char* data, Py_ssize_t length, int itemsize) noexcept nogil


cdef class Loop:
    cdef loop_t function
    cdef readonly str name
    cdef readonly int cost
    cdef readonly int uniform_inputs


cdef class MoveTable:
    cdef Moves moves


cdef publish(dict table, str name, loop_t function, int cost, int uniform_inputs)

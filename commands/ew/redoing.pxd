"""Finds the elements of a block whose products could leave the range, and has them redone."""

from libc.stdint cimport uint8_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from .floats cimport magnitude, split_normal
from ...runtime.cpu.loops cimport Block, real
from ...runtime.cpu.primitives cimport barrier, clear_range_flags, left_range

cdef enum:
    CHUNK = 64
    SCAN = 256
    WIDEST_VECTOR = 16

# Works on rows that are CHUNK apart: the inputs, then the outputs, then some to use freely.
ctypedef void (*careful_t)(void* rows, int inputs, Py_ssize_t length) noexcept nogil


cdef inline void watch_range() noexcept nogil:
    if left_range():
        clear_range_flags()
    barrier()


cdef inline real binades_from_one(real x) noexcept nogil:
    """A bound on how far a factor can move an exponent. A zero makes the product exact."""
    cdef real exponent = 0
    split_normal(magnitude(x), <real>1, &exponent)
    return magnitude(exponent) + <real>1 if x != 0 else <real>0


cdef inline void mark_doubtful(
    uint8_t* marks, Block* block, real** inputs, Py_ssize_t start, Py_ssize_t length, real safe
) noexcept nogil:
    cdef real reach[SCAN]
    cdef real* x
    cdef Py_ssize_t i, k
    memset(reach, 0, sizeof(reach))
    for k in range(block.inputs):
        x = inputs[k] + start
        for i in range(length):
            reach[i] += binades_from_one(x[i])
    for i in range(SCAN):
        marks[i] = reach[i] > safe


cdef inline void redo(
    careful_t careful, real* rows, Py_ssize_t* places, Py_ssize_t count,
    real** inputs, int input_count, real** outputs, int output_count,
) noexcept nogil:
    cdef Py_ssize_t i, k
    for k in range(input_count):
        for i in range(count):
            rows[k * CHUNK + i] = inputs[k][places[i]]
    careful(rows, input_count, (count + WIDEST_VECTOR - 1) // WIDEST_VECTOR * WIDEST_VECTOR)
    for k in range(output_count):
        for i in range(count):
            outputs[k][places[i]] = rows[(input_count + k) * CHUNK + i]


cdef inline void redo_if_out_of_range(
    void* careful, Block* block, real** inputs, real** outputs, int output_count, int spare_rows,
    real safe,
) noexcept nogil:
    """Call after `watch_range` and a lean loop, which is right up to `safe` binades in all."""
    cdef Py_ssize_t places[CHUNK]
    cdef uint8_t marks[SCAN]
    cdef Py_ssize_t i, group, start, count = 0
    cdef uint64_t eight = 0
    cdef real* rows
    barrier()
    if not left_range():
        return
    rows = <real*>calloc(block.inputs + output_count + spare_rows, CHUNK * sizeof(real))
    if not rows:
        block.out_of_memory = True
        return
    for group in range((block.length + 7) // 8):
        start = 8 * group
        if not start % SCAN:
            mark_doubtful(marks, block, inputs, start, min(SCAN, block.length - start), safe)
        memcpy(&eight, marks + start % SCAN, 8)
        for i in range(8 if eight else 0):
            places[count] = start + i
            count += marks[start % SCAN + i]
        if count > CHUNK - 8 or (count and start + 8 >= block.length):
            redo(
                <careful_t>careful, rows, places, count, inputs, block.inputs, outputs, output_count
            )
            count = 0
    free(rows)

"""One CPU level's routines for products, in each of the three types that they work in."""

from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport uint64_t

from .blocks cimport (
    Encoding, Matrix, Mover, Panels, Product, Routines, add_t, convert_t, dot_t, multiply_t,
    transpose_t,
)
from .items cimport number, read_run, write_run
from .packing cimport move_block, transpose
from .tiles cimport add_rows, dot, multiply
from .vectors cimport PANEL_VECTORS, VECTOR_BYTES, Doubles, Floats, Integers


cdef inline void multiply_in_type(number* c, Product* product, bint lanes) noexcept nogil:
    if number is float:
        multiply(<Floats*>NULL, <char*>c, product, lanes, not lanes)
    elif number is double:
        multiply(<Doubles*>NULL, <char*>c, product, lanes, not lanes)
    elif not lanes:
        multiply(<Integers*>NULL, <char*>c, product, False, False)


cdef void multiply_block(number* c, Product* product) noexcept nogil:
    multiply_in_type(c, product, False)


cdef void multiply_lanes(number* c, Product* product) noexcept nogil:
    multiply_in_type(c, product, True)


cdef void add_block(
    number* totals, Py_ssize_t* rows, Py_ssize_t count, Panels* terms, Py_ssize_t vectors
) noexcept nogil:
    if number is float:
        add_rows(<Floats*>NULL, <char*>totals, rows, count, terms, vectors)
    elif number is double:
        add_rows(<Doubles*>NULL, <char*>totals, rows, count, terms, vectors)
    else:
        add_rows(<Integers*>NULL, <char*>totals, rows, count, terms, vectors)


cdef void dot_rows(
    number* total, char* a, Py_ssize_t a_stride, char* b, Py_ssize_t b_stride, Py_ssize_t depth
) noexcept nogil:
    dot(total, a, a_stride, b, b_stride, depth)


cdef void read_items(
    number* values, char* items, Py_ssize_t count, Py_ssize_t stride, Encoding* encoding
) noexcept nogil:
    read_run(values, items, count, stride, encoding)


cdef void write_items(
    number* values, char* items, Py_ssize_t count, Py_ssize_t stride, Encoding* encoding
) noexcept nogil:
    write_run(values, items, count, stride, encoding)


cdef void transpose_block(
    number* target, Py_ssize_t* target_rows, char* source, Py_ssize_t* source_rows,
    Py_ssize_t rows, Py_ssize_t columns,
) noexcept nogil:
    transpose(<char*>target, target_rows, source, source_rows, rows, columns, sizeof(number))


cdef void move(Mover* mover, Panels* panels, Matrix* matrix) noexcept nogil:
    move_block(mover, panels, matrix)


cdef object publish(Routines* routines, number* _):
    cdef transpose_t transposer = <transpose_t>transpose_block[number]
    routines.itemsize = sizeof(number)
    routines.lanes = VECTOR_BYTES // sizeof(number)
    routines.panel = PANEL_VECTORS * routines.lanes
    routines.multiply = <multiply_t>multiply_block[number]
    routines.multiply_lanes = <multiply_t>multiply_lanes[number]
    routines.add = <add_t>add_block[number]
    routines.dot = <dot_t>dot_rows[number]
    routines.move = move
    routines.gatherer = Mover(sizeof(number), True, <convert_t>read_items[number], transposer)
    routines.scatterer = Mover(sizeof(number), False, <convert_t>write_items[number], transposer)
    return PyCapsule_New(routines, NULL, NULL)


cdef Routines[3] table

ROUTINES = {
    "float32": publish(table, <float*>NULL),
    "float64": publish(table + 1, <double*>NULL),
    "uint64": publish(table + 2, <uint64_t*>NULL),
}

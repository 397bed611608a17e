"""One CPU level's routines for products, in each of the three types that they work in."""

from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport uint64_t

from .blocks cimport (
    DOT, DOTS, LANES, THIN, TILES, Encoding, Matrix, Mover, Panels, Product, Routines, add_t,
    convert_t, strip_t, transpose_t,
)
from .items cimport number, read_run, write_run
from .packing cimport move_block, transpose
from .thin cimport multiply_dot, multiply_dots, multiply_thin
from .tiles cimport CHAINS, add_rows, multiply_strip, vector
from .vectors cimport PANEL_VECTORS, VECTOR_BYTES, Doubles, Floats, Integers


# Each strip is a function of its own, since the compiler spills registers in a larger one.
cdef void eight_rows(vector* c, Product* product, Py_ssize_t top) noexcept nogil:
    multiply_strip(c, <char*>c, product, top, 8, max(PANEL_VECTORS // 2, 1), False)


cdef void six_rows(vector* c, Product* product, Py_ssize_t top) noexcept nogil:
    multiply_strip(c, <char*>c, product, top, 6, PANEL_VECTORS, False)


cdef void four_rows(vector* c, Product* product, Py_ssize_t top) noexcept nogil:
    multiply_strip(c, <char*>c, product, top, 4, PANEL_VECTORS, False)


cdef void two_rows(vector* c, Product* product, Py_ssize_t top) noexcept nogil:
    multiply_strip(c, <char*>c, product, top, 2, CHAINS // 2, False)


cdef void one_row(vector* c, Product* product, Py_ssize_t top) noexcept nogil:
    multiply_strip(c, <char*>c, product, top, 1, CHAINS, False)


cdef void four_rows_of_lanes(vector* c, Product* product, Py_ssize_t top) noexcept nogil:
    multiply_strip(c, <char*>c, product, top, 4, PANEL_VECTORS, True)


cdef void one_row_of_lanes(vector* c, Product* product, Py_ssize_t top) noexcept nogil:
    multiply_strip(c, <char*>c, product, top, 1, PANEL_VECTORS, True)


cdef void four_thin_rows(vector* c, Product* product, Py_ssize_t top) noexcept nogil:
    multiply_thin(c, <char*>c, product, top, 4)


cdef void one_thin_row(vector* c, Product* product, Py_ssize_t top) noexcept nogil:
    multiply_thin(c, <char*>c, product, top, 1)


cdef void dots(vector* c, Product* product, Py_ssize_t top) noexcept nogil:
    multiply_dots(c, <char*>c, product)


cdef void dot(vector* c, Product* product, Py_ssize_t top) noexcept nogil:
    multiply_dot(c, <char*>c, product)


cdef void add_block(
    vector* totals, Py_ssize_t* rows, Py_ssize_t count, Panels* terms, Py_ssize_t size
) noexcept nogil:
    add_rows(totals, <char*>totals, rows, count, terms, size)


cdef void list_strips(Routines* routines, vector* _) noexcept:
    """Integers get only two heights, since each takes time to compile."""
    routines.add = <add_t>add_block[vector]
    routines.strips[TILES][4] = <strip_t>four_rows[vector]
    routines.strips[TILES][1] = <strip_t>one_row[vector]
    if vector is not Integers:
        routines.strips[TILES][8] = <strip_t>eight_rows[vector]
        routines.strips[TILES][6] = <strip_t>six_rows[vector]
        routines.strips[TILES][2] = <strip_t>two_rows[vector]
        routines.strips[LANES][4] = <strip_t>four_rows_of_lanes[vector]
        routines.strips[LANES][1] = <strip_t>one_row_of_lanes[vector]
        routines.strips[THIN][4] = <strip_t>four_thin_rows[vector]
        routines.strips[THIN][1] = <strip_t>one_thin_row[vector]
        routines.strips[DOTS][1] = <strip_t>dots[vector]
        routines.strips[DOT][1] = <strip_t>dot[vector]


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
    routines.move = move
    routines.gatherer = Mover(sizeof(number), True, <convert_t>read_items[number], transposer)
    routines.scatterer = Mover(sizeof(number), False, <convert_t>write_items[number], transposer)
    return PyCapsule_New(routines, NULL, NULL)


cdef Routines[3] table
list_strips(table, <Floats*>NULL)
list_strips(table + 1, <Doubles*>NULL)
list_strips(table + 2, <Integers*>NULL)

ROUTINES = {
    "float32": publish(table, <float*>NULL),
    "float64": publish(table + 1, <double*>NULL),
    "uint64": publish(table + 2, <uint64_t*>NULL),
}

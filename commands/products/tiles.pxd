"""The register kernel. Vectors run along the columns, so no tile's shape changes a bit."""

from .blocks cimport LEAF, Panels, Product
from .vectors cimport (
    PANEL_VECTORS, VECTOR_BYTES, Doubles, Floats, Integers, add_to, broadcast, fill, load,
    load_part, multiply_add, store, store_part,
)

ctypedef fused vector:
    Floats
    Doubles
    Integers

cdef enum:
    # This many independent sums hide the latency of a multiply-add.
    CHAINS = 8
    MOST_SUMS = 24


cdef inline Py_ssize_t size_of_last(Py_ssize_t size, Py_ssize_t end) noexcept nogil:
    """The bytes that a row of this size has in the vector before number `end`."""
    return min(size - (end - 1) * VECTOR_BYTES, VECTOR_BYTES)


cdef inline void load_some(vector* target, char* source, bint is_last, size_t size) noexcept nogil:
    if is_last:
        load_part(target, source, size)
    else:
        load(target, source)


cdef inline void start_leaf(vector* sums, Product* product, int rows, int vectors) noexcept nogil:
    """Adding to -0 changes no term. A sum of no terms is +0."""
    cdef int i, j
    for i in range(rows):
        for j in range(vectors):
            fill(sums + i * vectors + j, -0.0 if product.depth else 0.0)


cdef inline void end_leaf(
    vector* sums, char* c, Product* product, Py_ssize_t top, Py_ssize_t left, Py_ssize_t leaf,
    int rows, int vectors,
) noexcept nogil:
    cdef Py_ssize_t last = size_of_last(product.c_size, left + vectors)
    cdef Py_ssize_t* c_rows = product.c_rows + top
    cdef char* c_row
    cdef vector other
    cdef int i, j
    c += left * VECTOR_BYTES
    if leaf or not product.fresh:
        for i in range(rows):
            for j in range(vectors):
                load_some(&other, c + c_rows[i] + j * VECTOR_BYTES, j == vectors - 1, last)
                add_to(sums + i * vectors + j, &other)
    if leaf + LEAF >= product.depth and product.bias:
        for j in range(vectors):
            load(&other, product.bias + (left + j) * VECTOR_BYTES)
            for i in range(rows):
                add_to(sums + i * vectors + j, &other)
    for i in range(rows):
        c_row = c + c_rows[i]
        for j in range(vectors - 1):
            store(c_row + j * VECTOR_BYTES, sums + i * vectors + j)
        store_part(c_row + (vectors - 1) * VECTOR_BYTES, sums + (i + 1) * vectors - 1, last)


cdef inline void multiply_tile(
    vector* _, char* c, Product* product, Py_ssize_t top, Py_ssize_t left,
    int rows, int vectors, bint lanes, bint is_whole,
) noexcept nogil:
    """The last four arguments are constants, so that the sums stay in registers."""
    cdef vector[MOST_SUMS] sums
    cdef vector[CHAINS] b
    cdef vector a
    cdef char* a_rows[CHAINS]
    cdef char* b_row = product.b.data + left // PANEL_VECTORS * product.b.stride
    cdef Py_ssize_t* a_columns = product.a_columns
    cdef Py_ssize_t pitch = product.b.pitch, stride = product.b.stride, depth = product.depth
    cdef Py_ssize_t last = size_of_last(product.size, left + vectors), term, place, leaf = 0
    cdef int i, j
    for i in range(rows):
        a_rows[i] = product.a + product.a_rows[top + i] + (left * VECTOR_BYTES if lanes else 0)
    while not leaf or leaf < depth:
        start_leaf(&sums[0], product, rows, vectors)
        for term in range(leaf, min(leaf + LEAF, depth)):
            for j in range(vectors):
                place = j // PANEL_VECTORS * stride + j % PANEL_VECTORS * VECTOR_BYTES
                load_some(&b[j], b_row + place, j == vectors - 1 and not is_whole, last)
            b_row += pitch
            for i in range(rows):
                if not lanes:
                    broadcast(&a, a_rows[i] + a_columns[term])
                for j in range(vectors):
                    if lanes:
                        place = a_columns[term] + j * VECTOR_BYTES
                        load_some(&a, a_rows[i] + place, j == vectors - 1, last)
                    multiply_add(&sums[i * vectors + j], &a, &b[j])
        end_leaf(&sums[0], c, product, top, left, leaf, rows, vectors)
        leaf += LEAF


cdef inline void multiply_strip(
    vector* _, char* c, Product* product, Py_ssize_t top, int rows, int widest, bint lanes
) noexcept nogil:
    """Some rows, across all columns, in tiles of up to `widest` vectors."""
    cdef Py_ssize_t left = 0, rest
    cdef int panel = min(widest, PANEL_VECTORS)
    # Below AVX-512, a masked load costs more than a plain one.
    while (widest > panel or VECTOR_BYTES < 64) and product.size >= (left + widest) * VECTOR_BYTES:
        multiply_tile(_, c, product, top, left, rows, widest, lanes, True)
        left += widest
    while product.vectors - left >= panel:
        multiply_tile(_, c, product, top, left, rows, panel, lanes, False)
        left += panel
    rest = product.vectors - left
    if rest == 1 and panel > 1:
        multiply_tile(_, c, product, top, left, rows, 1, lanes, False)
    elif rest == 2 and panel > 2:
        multiply_tile(_, c, product, top, left, rows, 2, lanes, False)
    elif rest == 3 and panel > 3:
        multiply_tile(_, c, product, top, left, rows, 3, lanes, False)


cdef inline void add_rows(
    vector* _, char* totals, Py_ssize_t* rows, Py_ssize_t count, Panels* terms, Py_ssize_t size
) noexcept nogil:
    cdef vector total, term
    cdef Py_ssize_t i, j, part
    for i in range(count):
        for j in range((size + VECTOR_BYTES - 1) // VECTOR_BYTES):
            part = size_of_last(size, j + 1)
            load_part(&total, totals + rows[i] + j * VECTOR_BYTES, part)
            load(&term, terms.data + i * terms.pitch + j * VECTOR_BYTES)
            add_to(&total, &term)
            store_part(totals + rows[i] + j * VECTOR_BYTES, &total, part)

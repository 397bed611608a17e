"""The register kernel. Vectors run along the columns, so no tile's shape changes a bit."""

from libc.math cimport fma, fmaf

from .blocks cimport LEAF, Panels, Product
from .items cimport number
from .vectors cimport (
    PANEL_VECTORS, VECTOR_BYTES, Doubles, Floats, Integers, add_to, broadcast, fill, load,
    multiply_add, store,
)

ctypedef fused vector:
    Floats
    Doubles
    Integers

cdef enum:
    # This many independent sums hide the latency of a multiply-add.
    CHAINS = 8


cdef inline void multiply_tile(
    vector* _, char* c, Product* product, Py_ssize_t top, Py_ssize_t left,
    int rows, int vectors, bint lanes,
) noexcept nogil:
    """The last three arguments are constants, so that the sums stay in registers."""
    cdef vector sums[CHAINS][CHAINS]
    cdef vector b[CHAINS]
    cdef vector a, earlier
    cdef char* a_rows[CHAINS]
    cdef char* c_row
    cdef char* b_row = product.b.data + left // PANEL_VECTORS * product.b.stride
    cdef Py_ssize_t* a_columns = product.a_columns
    cdef Py_ssize_t pitch = product.b.pitch, stride = product.b.stride, depth = product.depth
    cdef Py_ssize_t term, leaf = 0
    cdef int i, j
    for i in range(rows):
        a_rows[i] = product.a + product.a_rows[top + i] + (left * VECTOR_BYTES if lanes else 0)
    while True:
        for i in range(rows):
            for j in range(vectors):
                # Adding to -0 changes no term. A sum of no terms is +0.
                fill(&sums[i][j], -0.0 if depth else 0.0)
        for term in range(leaf, min(leaf + LEAF, depth)):
            for j in range(vectors):
                load(&b[j], b_row + j // PANEL_VECTORS * stride + j % PANEL_VECTORS * VECTOR_BYTES)
            b_row += pitch
            for i in range(rows):
                if not lanes:
                    broadcast(&a, a_rows[i] + a_columns[term])
                for j in range(vectors):
                    if lanes:
                        load(&a, a_rows[i] + a_columns[term] + j * VECTOR_BYTES)
                    multiply_add(&sums[i][j], &a, &b[j])
        if leaf or not product.fresh:
            for i in range(rows):
                c_row = c + product.c_rows[top + i] + left * VECTOR_BYTES
                for j in range(vectors):
                    load(&earlier, c_row + j * VECTOR_BYTES)
                    add_to(&sums[i][j], &earlier)
        leaf += LEAF
        if leaf >= depth and product.bias:
            for j in range(vectors):
                load(&earlier, product.bias + (left + j) * VECTOR_BYTES)
                for i in range(rows):
                    add_to(&sums[i][j], &earlier)
        for i in range(rows):
            c_row = c + product.c_rows[top + i] + left * VECTOR_BYTES
            for j in range(vectors):
                store(c_row + j * VECTOR_BYTES, &sums[i][j])
        if leaf >= depth:
            return


cdef inline void multiply_strip(
    vector* _, char* c, Product* product, Py_ssize_t top, int rows, int widest, bint lanes
) noexcept nogil:
    """Some rows, across all columns, in tiles of up to `widest` vectors."""
    cdef Py_ssize_t left = 0, rest
    cdef int panel = min(widest, PANEL_VECTORS)
    while widest > panel and product.vectors - left >= widest:
        multiply_tile(_, c, product, top, left, rows, widest, lanes)
        left += widest
    while product.vectors - left >= panel:
        multiply_tile(_, c, product, top, left, rows, panel, lanes)
        left += panel
    rest = product.vectors - left
    if rest == 1 and panel > 1:
        multiply_tile(_, c, product, top, left, rows, 1, lanes)
    elif rest == 2 and panel > 2:
        multiply_tile(_, c, product, top, left, rows, 2, lanes)
    elif rest == 3 and panel > 3:
        multiply_tile(_, c, product, top, left, rows, 3, lanes)


cdef inline void multiply(
    vector* _, char* c, Product* product, bint lanes, bint tuned
) noexcept nogil:
    """Only what is `tuned` gets tiles of every height, since each takes time to compile."""
    cdef Py_ssize_t top = 0
    while tuned and product.vectors == 1 and product.rows - top >= CHAINS:
        multiply_tile(_, c, product, top, 0, CHAINS, 1, lanes)
        top += CHAINS
    # Eight rows go quicker as four and four than as six and two.
    while tuned and product.rows - top >= 6 and product.rows - top != 8:
        multiply_strip(_, c, product, top, 6, PANEL_VECTORS, lanes)
        top += 6
    while product.rows - top >= 4:
        multiply_strip(_, c, product, top, 4, PANEL_VECTORS, lanes)
        top += 4
    if tuned and product.rows - top >= 2:
        multiply_strip(_, c, product, top, 2, CHAINS // 2, lanes)
        top += 2
    while top < product.rows:
        multiply_strip(_, c, product, top, 1, CHAINS if tuned else PANEL_VECTORS, lanes)
        top += 1


cdef inline void add_rows(
    vector* _, char* totals, Py_ssize_t* rows, Py_ssize_t count, Panels* terms, Py_ssize_t vectors
) noexcept nogil:
    cdef vector total, term
    cdef Py_ssize_t i, j
    for i in range(count):
        for j in range(vectors):
            load(&total, totals + rows[i] + j * VECTOR_BYTES)
            load(&term, terms.data + i * terms.pitch + j * VECTOR_BYTES)
            add_to(&total, &term)
            store(totals + rows[i] + j * VECTOR_BYTES, &total)


cdef inline void dot_leaves(
    number* total, char* a, Py_ssize_t a_stride, char* b, Py_ssize_t b_stride,
    Py_ssize_t length, int leaves,
) noexcept nogil:
    cdef number sums[CHAINS]
    cdef number first, second
    cdef Py_ssize_t term
    cdef int leaf
    for leaf in range(leaves):
        sums[leaf] = <number>-0.0
    for term in range(length):
        for leaf in range(leaves):
            first = (<number*>(a + (leaf * LEAF + term) * a_stride))[0]
            second = (<number*>(b + (leaf * LEAF + term) * b_stride))[0]
            if number is float:
                sums[leaf] = fmaf(first, second, sums[leaf])
            elif number is double:
                sums[leaf] = fma(first, second, sums[leaf])
            else:
                sums[leaf] += first * second
    for leaf in range(leaves):
        total[0] += sums[leaf]


cdef inline void dot(
    number* total, char* a, Py_ssize_t a_stride, char* b, Py_ssize_t b_stride, Py_ssize_t depth
) noexcept nogil:
    """One row times one column. There is a single sum, so its leaves run side by side."""
    cdef Py_ssize_t done = 0
    total[0] = <number>-0.0
    while a_stride == b_stride == sizeof(number) and depth - done >= CHAINS * LEAF:
        dot_leaves(
            total, a + done * a_stride, sizeof(number), b + done * b_stride, sizeof(number),
            LEAF, CHAINS,
        )
        done += CHAINS * LEAF
    while done < depth:
        dot_leaves(
            total, a + done * a_stride, a_stride, b + done * b_stride, b_stride,
            min(LEAF, depth - done), 1,
        )
        done += LEAF

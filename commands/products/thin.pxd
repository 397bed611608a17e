"""Products that use each element of b about once, and whose terms lie side by side in it.

Packing would cost more than the arithmetic, so blocks of b are transposed in registers.
"""

from .blocks cimport LEAF, Product
from .packing cimport MOST_LANES, transpose_vectors
from .tiles cimport end_leaf, start_leaf, vector
from .vectors cimport (
    VECTOR_BYTES, Integers, add_to, broadcast, fill, item_size, load, load_part, multiply_add,
    store_part,
)


cdef inline int lanes_of(vector* tag) noexcept nogil:
    return VECTOR_BYTES // item_size(tag)


cdef inline void pick_starts(
    vector* tag, Py_ssize_t* starts, Py_ssize_t* columns, Product* product, Py_ssize_t left
) noexcept nogil:
    """Those of one vector's columns. Lanes past the last column repeat it."""
    cdef Py_ssize_t last = product.size // item_size(tag) - 1
    cdef int lane
    for lane in range(lanes_of(tag)):
        starts[lane] = columns[min(left * lanes_of(tag) + lane, last)]


cdef inline void load_transposed(
    vector* block, char* data, Py_ssize_t* starts, Py_ssize_t terms
) noexcept nogil:
    """Vector t gets term t from each of the `starts`."""
    cdef Integers[MOST_LANES] loaded
    cdef int lane
    for lane in range(lanes_of(block)):
        load_part(&loaded[lane], data + starts[lane], terms * item_size(block))
    transpose_vectors(loaded, item_size(block))
    for lane in range(lanes_of(block)):
        load(block + lane, <char*>&loaded[lane])


cdef inline void multiply_thin(
    vector* tag, char* c, Product* product, Py_ssize_t top, int rows
) noexcept nogil:
    cdef vector[MOST_LANES] block
    cdef vector[4] sums
    cdef vector a
    cdef char* a_rows[4]
    cdef Py_ssize_t[MOST_LANES] starts
    cdef Py_ssize_t* a_columns = product.a_columns
    cdef Py_ssize_t depth = product.depth, left, leaf, term, terms
    cdef char* b
    cdef int lane, i
    for i in range(rows):
        a_rows[i] = product.a + product.a_rows[top + i]
    for left in range(product.vectors):
        pick_starts(tag, starts, product.b_columns, product, left)
        term = 0
        while term < depth:
            leaf = term
            start_leaf(&sums[0], product, rows, 1)
            while term < min(leaf + LEAF, depth):
                terms, b = min(lanes_of(tag), depth - term), product.b.data + term * item_size(tag)
                load_transposed(&block[0], b, starts, terms)
                for lane in range(lanes_of(tag)):
                    for i in range(rows if lane < terms else 0):
                        broadcast(&a, a_rows[i] + a_columns[term + lane])
                        multiply_add(&sums[i], &a, &block[lane])
                term += lanes_of(tag)
            end_leaf(&sums[0], c, product, top, left, leaf, rows, 1)


cdef inline void dot_leaves(
    vector* sums, Product* product, Py_ssize_t* a_starts, Py_ssize_t* b_starts, Py_ssize_t term,
    Py_ssize_t end,
) noexcept nogil:
    """A leaf in each lane, with a row and a column of its own."""
    cdef vector[MOST_LANES] a, b
    cdef Py_ssize_t terms
    cdef int lane
    fill(sums, -0.0)
    while term < end:
        terms = min(lanes_of(sums), end - term)
        load_transposed(&a[0], product.a + term * item_size(sums), a_starts, terms)
        load_transposed(&b[0], product.b.data + term * item_size(sums), b_starts, terms)
        for lane in range(lanes_of(sums)):
            if lane < terms:
                multiply_add(sums, &a[lane], &b[lane])
        term += lanes_of(sums)


cdef inline void multiply_dots(vector* tag, char* c, Product* product) noexcept nogil:
    cdef Py_ssize_t[MOST_LANES] a_starts, b_starts
    cdef Py_ssize_t left, leaf
    cdef vector sums
    for left in range(product.vectors):
        pick_starts(tag, a_starts, product.a_rows, product, left)
        pick_starts(tag, b_starts, product.b_columns, product, left)
        leaf = 0
        while leaf < product.depth:
            dot_leaves(&sums, product, a_starts, b_starts, leaf, min(leaf + LEAF, product.depth))
            end_leaf(&sums, c, product, 0, left, leaf, 1, 1)
            leaf += LEAF


cdef inline void multiply_dot(vector* tag, char* c, Product* product) noexcept nogil:
    """There is a single sum, of at most a branch, so its leaves go side by side."""
    cdef Py_ssize_t[MOST_LANES] starts
    cdef Py_ssize_t term = 0, leaves, lane
    cdef vector sums, total, leaf
    fill(&total, -0.0)
    while term < product.depth:
        leaves = min(max((product.depth - term) // LEAF, 1), lanes_of(tag))
        for lane in range(lanes_of(tag)):
            starts[lane] = min(lane, leaves - 1) * LEAF * item_size(tag)
        dot_leaves(&sums, product, starts, starts, term, min(term + LEAF, product.depth))
        for lane in range(leaves):
            broadcast(&leaf, <char*>&sums + lane * item_size(tag))
            add_to(&total, &leaf)
        term += leaves * LEAF
    if product.bias:
        load(&leaf, product.bias)
        add_to(&total, &leaf)
    store_part(c + product.c_rows[0], &total, product.c_size)

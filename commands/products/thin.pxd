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
    if terms == lanes_of(block):
        for lane in range(lanes_of(block)):
            load(&loaded[lane], data + starts[lane])
    else:
        for lane in range(lanes_of(block)):
            load_part(&loaded[lane], data + starts[lane], terms * item_size(block))
    transpose_vectors(loaded, item_size(block))
    for lane in range(lanes_of(block)):
        load(block + lane, <char*>&loaded[lane])


cdef inline void add_terms(
    vector* sums, Product* product, char** a_rows, Py_ssize_t* starts, Py_ssize_t first,
    Py_ssize_t terms, int rows, int vectors,
) noexcept nogil:
    cdef vector[MOST_LANES] block
    cdef vector a
    cdef char* b = product.b.data + first * item_size(sums)
    cdef int term, i, j
    for j in range(vectors):
        load_transposed(&block[0], b, starts + j * MOST_LANES, terms)
        for term in range(terms):
            for i in range(rows):
                broadcast(&a, a_rows[i] + product.a_columns[first + term])
                multiply_add(sums + i * vectors + j, &a, &block[term])


cdef inline void multiply_columns(
    vector* tag, char* c, Product* product, Py_ssize_t top, Py_ssize_t left, int rows, int vectors
) noexcept nogil:
    cdef vector[4] sums
    cdef char* a_rows[4]
    cdef Py_ssize_t[2 * MOST_LANES] starts
    cdef Py_ssize_t leaf, end, term = 0
    cdef int i
    for i in range(rows):
        a_rows[i] = product.a + product.a_rows[top + i]
    for i in range(vectors):
        pick_starts(tag, &starts[i * MOST_LANES], product.b_columns, product, left + i)
    while term < product.depth:
        leaf, end = term, min(term + LEAF, product.depth)
        start_leaf(&sums[0], product, rows, vectors)
        while term + lanes_of(tag) <= end:
            add_terms(&sums[0], product, a_rows, starts, term, lanes_of(tag), rows, vectors)
            term += lanes_of(tag)
        if term < end:
            add_terms(&sums[0], product, a_rows, starts, term, end - term, rows, vectors)
        end_leaf(&sums[0], c, product, top, left, leaf, rows, vectors)
        term = end


cdef inline void multiply_thin(
    vector* tag, char* c, Product* product, Py_ssize_t top, int rows
) noexcept nogil:
    """Two vectors hide each other's latency, but more than 16 streams defeat the prefetcher."""
    cdef Py_ssize_t left = 0
    while rows == 1 and lanes_of(tag) < MOST_LANES and product.vectors - left >= 2:
        multiply_columns(tag, c, product, top, left, rows, 2)
        left += 2
    while left < product.vectors:
        multiply_columns(tag, c, product, top, left, rows, 1)
        left += 1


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

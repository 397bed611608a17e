"""Adding blocks up, in the order that loops.pxd gives. SUMMERS is keyed by the terms' type."""

from libc.stdint cimport uint16_t, uint64_t, uintptr_t

from .halves cimport BFloat16, Float16, float_of_bfloat, floats_of_halves
from .loops cimport LANES, LEAF, MOST_LEAVES, SumLoops, add_rows_t, sum_rows_t
from .primitives cimport CACHE_LINE, prefetch

# A float16 becomes a number only by the vector, so it has loops around those of float32.
ctypedef fused plain_term:
    BFloat16
    float
    double
    uint64_t

ctypedef fused term:
    Float16
    BFloat16
    float
    double
    uint64_t

ctypedef fused total:
    double
    uint64_t

cdef enum:
    PREFETCH_BYTES = 2048
    SWEEP = 4   # the rows that are added in one sweep over the totals
    STRIP = 32  # the float16 columns that are widened together

SUMMERS = {}


cdef inline total value_of(total* _, plain_term* address) noexcept nogil:
    if plain_term is BFloat16:
        return <total>float_of_bfloat(address.bits)
    else:
        return <total>address[0]


cdef inline void sweep(
    total* totals, plain_term* terms, Py_ssize_t width, int rows, Py_ssize_t gap, bint fresh
) noexcept nogil:
    cdef Py_ssize_t i
    cdef int row
    cdef total so_far
    for i in range(width):
        so_far = value_of(totals, terms + i)
        so_far = so_far if fresh else totals[i] + so_far
        for row in range(1, rows):
            so_far += value_of(totals, terms + row * gap + i)
        totals[i] = so_far


cdef inline void sweep_strip(
    total* totals, uint16_t* halves, Py_ssize_t width, int rows, Py_ssize_t gap, bint fresh
) noexcept nogil:
    cdef float widened[SWEEP * STRIP]
    cdef int row
    for row in range(rows):
        floats_of_halves(widened + row * STRIP, halves + row * gap, width)
    sweep(totals, &widened[0], width, rows, STRIP, fresh)


cdef inline void add_few_rows(
    total* totals, term* terms, Py_ssize_t width, int rows, Py_ssize_t gap, bint fresh
) noexcept nogil:
    cdef Py_ssize_t done = 0
    if term is Float16:
        while done + STRIP <= width:
            sweep_strip(totals + done, <uint16_t*>terms + done, STRIP, rows, gap, fresh)
            done += STRIP
        sweep_strip(totals + done, <uint16_t*>terms + done, width % STRIP, rows, gap, fresh)
    else:
        sweep(totals, terms, width, rows, gap, fresh)


cdef inline void add_rows(
    total* totals, term* terms, Py_ssize_t width, Py_ssize_t rows, Py_ssize_t step, bint fresh
) noexcept nogil:
    cdef Py_ssize_t row = 0, gap = step // <Py_ssize_t>sizeof(term)
    if fresh and rows % SWEEP:
        add_few_rows(totals, terms, width, 1, gap, True)
        row = 1
    elif fresh and rows:
        add_few_rows(totals, terms, width, SWEEP, gap, True)
        row = SWEEP
    while row + SWEEP <= rows:
        add_few_rows(totals, terms + row * gap, width, SWEEP, gap, False)
        row += SWEEP
    while row < rows:
        add_few_rows(totals, terms + row * gap, width, 1, gap, False)
        row += 1


cdef inline total sum_lanes(
    total* kind, plain_term* terms, Py_ssize_t length, bint padded
) noexcept nogil:
    """`padded`: there are LANES more terms to read, so that the last group can be a vector."""
    cdef total lanes[LANES]
    cdef Py_ssize_t group, whole = length // LANES
    cdef int lane, rest = length - whole * LANES
    cdef total value
    for lane in range(LANES):
        lanes[lane] = <total>-0.0  # the one value that changes no sum, not even that of -0
    for group in range(whole):
        for lane in range(LANES):
            lanes[lane] += value_of(kind, terms + group * LANES + lane)
    if padded:
        for lane in range(LANES):
            value = value_of(kind, terms + whole * LANES + lane)
            lanes[lane] += value if lane < rest else <total>-0.0
    else:
        for lane in range(rest):
            lanes[lane] += value_of(kind, terms + whole * LANES + lane)
    for lane in range(8):
        lanes[lane] += lanes[lane + 8]
    for lane in range(4):
        lanes[lane] += lanes[lane + 4]
    return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3])


cdef inline total sum_leaf(total* kind, term* terms, Py_ssize_t length, bint padded) noexcept nogil:
    cdef float widened[LEAF]
    cdef Py_ssize_t read = (length // LANES + 1) * LANES if padded else length
    if term is Float16:
        floats_of_halves(widened, <uint16_t*>terms, read)
        return sum_lanes(kind, &widened[0], length, padded)
    else:
        return sum_lanes(kind, terms, length, padded)


cdef inline void prefetch_leaf(term* terms) noexcept nogil:
    """A later one: the unrolled sum reads out of order, which the hardware does not follow."""
    cdef size_t line
    for line in range(LEAF * sizeof(term) // CACHE_LINE):
        prefetch(<char*>(<uintptr_t>terms + PREFETCH_BYTES + line * CACHE_LINE))


cdef inline void sum_rows(
    total* totals, term* terms, Py_ssize_t rows, Py_ssize_t length
) noexcept nogil:
    cdef total leaves[MOST_LEAVES]
    cdef Py_ssize_t row, leaf, gap, count = (length + LEAF - 1) // LEAF
    cdef term* last
    for row in range(rows):
        for leaf in range(length // LEAF):
            prefetch_leaf(terms + leaf * LEAF)
            leaves[leaf] = sum_leaf(totals, terms + leaf * LEAF, LEAF, False)
        last = terms + (count - 1) * LEAF
        if length % LEAF and (rows - 1 - row) * length >= LANES:
            leaves[count - 1] = sum_leaf(totals, last, length % LEAF, True)
        elif length % LEAF:
            leaves[count - 1] = sum_leaf(totals, last, length % LEAF, False)
        gap = 1
        while gap < count:
            leaf = 0
            while leaf + gap < count:
                leaves[leaf] += leaves[leaf + gap]
                leaf += 2 * gap
            gap *= 2
        totals[row] = leaves[0]
        terms += length


cdef publish(str dtype, total* _, term* kind):
    cdef void (*adder)(total*, term*, Py_ssize_t, Py_ssize_t, Py_ssize_t, bint) noexcept nogil
    cdef void (*summer)(total*, term*, Py_ssize_t, Py_ssize_t) noexcept nogil
    cdef SumLoops loops = SumLoops()
    adder = add_rows
    summer = sum_rows
    loops.summer.term_size = sizeof(term)
    loops.summer.add_rows, loops.summer.sum_rows = <add_rows_t>adder, <sum_rows_t>summer
    SUMMERS[dtype] = loops


publish("float16", <double*>NULL, <Float16*>NULL)
publish("bfloat16", <double*>NULL, <BFloat16*>NULL)
publish("float32", <double*>NULL, <float*>NULL)
publish("float64", <double*>NULL, <double*>NULL)
publish("uint64", <uint64_t*>NULL, <uint64_t*>NULL)

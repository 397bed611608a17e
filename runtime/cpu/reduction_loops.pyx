"""Sums and products of blocks, in the order that reductions.pxd gives.

The type of the totals says how they combine. LOOPS is keyed by operation, then by type of term.
"""

from cython cimport floating
from libc.stdint cimport uint16_t, uint64_t, uintptr_t
from libc.string cimport memcpy

from .halves cimport BFloat16, Float16, float_of_bfloat, floats_of_halves
from .loops cimport Block
from .primitives cimport CACHE_LINE, prefetch
from .reductions cimport (
    LANES, LEAF, MOST_LEAVES, Reducer, ReductionLoops, combine_rows_t, reduce_rows_t,
)
from .scaled cimport Scaled, as_scaled, normalised, scaled_product, unscaled

cdef struct IntegerProduct:
    uint64_t value

cdef struct Mantissa:
    double value

# A float16 becomes a number only by the vector, so it has loops around those of float32.
ctypedef fused plain_term:
    BFloat16
    float
    double
    uint64_t
    Scaled

ctypedef fused term:
    Float16
    BFloat16
    float
    double
    uint64_t
    Scaled

ctypedef fused total:
    double          # a sum of floats
    uint64_t        # a sum of integers
    Scaled          # a product of floats, which cannot overflow on the way
    Mantissa        # a product of up to a leaf of mantissas
    IntegerProduct

cdef enum:
    PREFETCH_BYTES = 2048
    SWEEP = 4   # the rows that are combined in one sweep over the totals
    STRIP = 32  # the float16 columns that are widened together

LOOPS = {"sum": {}, "product": {}}


cdef inline total neutral(total* _) noexcept nogil:
    """The value that changes no total. For a sum that is -0, since -0 + 0 is 0."""
    if total is Scaled:
        return Scaled(1, 0)
    elif total is IntegerProduct:
        return IntegerProduct(1)
    elif total is Mantissa:
        return Mantissa(1)
    else:
        return <total>-0.0


cdef inline total combine(total first, total second) noexcept nogil:
    if total is Scaled:
        return scaled_product(first, second)
    elif total is IntegerProduct:
        return IntegerProduct(first.value * second.value)
    elif total is Mantissa:
        return Mantissa(first.value * second.value)
    else:
        return first + second


cdef inline total settled(total value) noexcept nogil:
    """The same value, ready to be combined with up to a leaf of others."""
    if total is Scaled:
        return normalised(value)
    else:
        return value


cdef inline total value_of(total* _, plain_term* address) noexcept nogil:
    if total is Scaled and plain_term is double:
        return as_scaled(address[0])
    elif total is Scaled and plain_term is float:  # a sweep of these cannot leave float64's range
        return Scaled(address[0], 0)
    elif plain_term is Scaled or not (total is double or total is uint64_t):
        return (<total*>address)[0]
    elif plain_term is BFloat16:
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
        if not fresh:
            so_far = combine(totals[i], so_far)
        for row in range(1, rows):
            so_far = combine(so_far, value_of(totals, terms + row * gap + i))
        totals[i] = settled(so_far)


cdef inline void sweep_strip(
    total* totals, uint16_t* halves, Py_ssize_t width, int rows, Py_ssize_t gap, bint fresh
) noexcept nogil:
    cdef float widened[SWEEP * STRIP]
    cdef int row
    for row in range(rows):
        floats_of_halves(widened + row * STRIP, halves + row * gap, width)
    sweep(totals, &widened[0], width, rows, STRIP, fresh)


cdef inline void combine_few_rows(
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


cdef inline void combine_rows(
    Reducer* _, total* totals, term* terms, Py_ssize_t width, Py_ssize_t rows, Py_ssize_t step,
    bint fresh,
) noexcept nogil:
    cdef Py_ssize_t row = 0, gap = step // <Py_ssize_t>sizeof(term)
    if fresh and rows % SWEEP:
        combine_few_rows(totals, terms, width, 1, gap, True)
        row = 1
    elif fresh and rows:
        combine_few_rows(totals, terms, width, SWEEP, gap, True)
        row = SWEEP
    while row + SWEEP <= rows:
        combine_few_rows(totals, terms + row * gap, width, SWEEP, gap, False)
        row += SWEEP
    while row < rows:
        combine_few_rows(totals, terms + row * gap, width, 1, gap, False)
        row += 1


cdef inline total reduce_lanes(
    total* kind, plain_term* terms, Py_ssize_t length, bint padded
) noexcept nogil:
    """`padded`: there are LANES more terms to read, so that the last group can be a vector."""
    cdef total lanes[LANES]
    cdef Py_ssize_t group, whole = length // LANES
    cdef int lane, rest = length - whole * LANES
    cdef total value, nothing = neutral(kind)
    for lane in range(LANES):
        lanes[lane] = nothing
    for group in range(whole):
        for lane in range(LANES):
            lanes[lane] = combine(lanes[lane], value_of(kind, terms + group * LANES + lane))
    if padded:
        for lane in range(LANES):
            value = value_of(kind, terms + whole * LANES + lane)
            value = value if lane < rest else nothing
            lanes[lane] = combine(lanes[lane], value)
    else:
        for lane in range(rest):
            lanes[lane] = combine(lanes[lane], value_of(kind, terms + whole * LANES + lane))
    for lane in range(8):
        lanes[lane] = combine(lanes[lane], lanes[lane + 8])
    for lane in range(4):
        lanes[lane] = combine(lanes[lane], lanes[lane + 4])
    return settled(combine(combine(lanes[0], lanes[2]), combine(lanes[1], lanes[3])))


cdef inline Scaled multiply_leaf(floating* terms, Py_ssize_t length) noexcept nogil:
    """Mantissas and exponents go through separate loops, since a pair fits no vector's lane."""
    cdef double mantissas[LEAF]
    cdef Scaled factor, product = Scaled(1, 0)
    cdef Py_ssize_t i
    for i in range(length):
        factor = as_scaled(terms[i])
        mantissas[i] = factor.mantissa
        product.exponent += factor.exponent
    product.mantissa = reduce_lanes(<Mantissa*>NULL, &mantissas[0], length, False).value
    return normalised(product)


cdef inline total reduce_leaf(
    total* kind, term* terms, Py_ssize_t length, bint padded
) noexcept nogil:
    cdef float widened[LEAF]
    cdef Py_ssize_t read = (length // LANES + 1) * LANES if padded else length
    if term is Float16:
        floats_of_halves(widened, <uint16_t*>terms, read)
        return reduce_lanes(kind, &widened[0], length, padded)
    elif total is Scaled and (term is float or term is double):
        return multiply_leaf(terms, length)
    else:
        return reduce_lanes(kind, terms, length, padded)


cdef inline void prefetch_leaf(term* terms) noexcept nogil:
    """Fetch a later leaf, since the hardware cannot follow the unrolled loop's order."""
    cdef size_t line
    for line in range(LEAF * sizeof(term) // CACHE_LINE):
        prefetch(<char*>(<uintptr_t>terms + PREFETCH_BYTES + line * CACHE_LINE))


cdef inline void reduce_rows(
    Reducer* _, total* totals, term* terms, Py_ssize_t rows, Py_ssize_t length
) noexcept nogil:
    cdef total leaves[MOST_LEAVES]
    cdef Py_ssize_t row, leaf, gap, count = (length + LEAF - 1) // LEAF
    cdef term* last
    for row in range(rows):
        for leaf in range(length // LEAF):
            prefetch_leaf(terms + leaf * LEAF)
            leaves[leaf] = reduce_leaf(totals, terms + leaf * LEAF, LEAF, False)
        last = terms + (count - 1) * LEAF
        if length % LEAF and (rows - 1 - row) * length >= LANES:
            leaves[count - 1] = reduce_leaf(totals, last, length % LEAF, True)
        elif length % LEAF:
            leaves[count - 1] = reduce_leaf(totals, last, length % LEAF, False)
        gap = 1
        while gap < count:
            leaf = 0
            while leaf + gap < count:
                leaves[leaf] = combine(leaves[leaf], leaves[leaf + gap])
                leaf += 2 * gap
            gap *= 2
        totals[row] = settled(leaves[0])
        terms += length


cdef void unscale(Block* block, char** inputs, char** outputs) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(block.length):
        (<double*>outputs[0])[i] = unscaled((<Scaled*>inputs[0])[i])


cdef inline ReductionLoops loops_for(total* kind, term* _, of_totals):
    """`of_totals` is None if these terms are of the totals' own type."""
    cdef void (*by_columns)(
        Reducer*, total*, term*, Py_ssize_t, Py_ssize_t, Py_ssize_t, bint
    ) noexcept nogil
    cdef void (*by_rows)(Reducer*, total*, term*, Py_ssize_t, Py_ssize_t) noexcept nogil
    cdef ReductionLoops loops = ReductionLoops()
    cdef total identity = neutral(kind)
    by_columns = combine_rows
    by_rows = reduce_rows
    loops.reducer.combine_rows = <combine_rows_t>by_columns
    loops.reducer.reduce_rows = <reduce_rows_t>by_rows
    loops.reducer.term_size, loops.reducer.total_size = sizeof(term), sizeof(total)
    if total is double:
        identity = 0  # an empty sum is +0
    memcpy(loops.reducer.identity, &identity, sizeof(total))
    if total is Scaled:
        loops.reducer.finish = unscale
    loops.of_totals = of_totals or loops
    return loops


LOOPS["sum"]["float64"] = sums = loops_for(<double*>NULL, <double*>NULL, None)
LOOPS["sum"]["float32"] = loops_for(<double*>NULL, <float*>NULL, sums)
LOOPS["sum"]["float16"] = loops_for(<double*>NULL, <Float16*>NULL, sums)
LOOPS["sum"]["bfloat16"] = loops_for(<double*>NULL, <BFloat16*>NULL, sums)
LOOPS["sum"]["uint64"] = loops_for(<uint64_t*>NULL, <uint64_t*>NULL, None)
LOOPS["product"]["uint64"] = loops_for(<IntegerProduct*>NULL, <uint64_t*>NULL, None)
products = loops_for(<Scaled*>NULL, <Scaled*>NULL, None)
LOOPS["product"]["float64"] = loops_for(<Scaled*>NULL, <double*>NULL, products)
LOOPS["product"]["float32"] = loops_for(<Scaled*>NULL, <float*>NULL, products)

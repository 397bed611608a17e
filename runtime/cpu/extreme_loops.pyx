"""Maxima and minima of blocks. LOOPS is keyed by operation, then by type of term.

Each value's bits map to an integer key, and the greatest key wins. So one loop for each width
serves both operations on every type, and the order of combining does not matter.
"""

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t
from libc.string cimport memcpy

from .orderings cimport bits_t, key_of, least_key, ordering_of, value_of
from .reductions cimport Ordering, Reducer, ReductionLoops, combine_rows_t, reduce_rows_t

from ...registry.dtypes import DTYPES, ITEMSIZE

cdef enum:
    SWEEP = 4  # the rows that are combined in one sweep over the totals

LOOPS = {"maximum": {}, "minimum": {}}


cdef inline void sweep(
    Ordering ordering, bits_t* totals, bits_t* first, bits_t* terms, Py_ssize_t width, int rows,
    Py_ssize_t gap,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef int row
    cdef bits_t best, key
    for i in range(width):
        best = key_of(ordering, first[i])
        for row in range(rows):
            key = key_of(ordering, terms[row * gap + i])
            best = max(best, key)
        totals[i] = value_of(ordering, best)


cdef inline void combine_rows(
    Reducer* reducer, bits_t* totals, bits_t* terms, Py_ssize_t width, Py_ssize_t rows,
    Py_ssize_t step, bint fresh,
) noexcept nogil:
    cdef Py_ssize_t row = 0, gap = step // <Py_ssize_t>sizeof(bits_t)
    cdef bits_t* first = terms if fresh else totals
    while row + SWEEP <= rows:
        sweep(reducer.ordering, totals, first, terms + row * gap, width, SWEEP, gap)
        row, first = row + SWEEP, totals
    while row < rows:
        sweep(reducer.ordering, totals, first, terms + row * gap, width, 1, gap)
        row, first = row + 1, totals


cdef inline void reduce_rows(
    Reducer* reducer, bits_t* totals, bits_t* terms, Py_ssize_t rows, Py_ssize_t length
) noexcept nogil:
    cdef Ordering ordering = reducer.ordering
    cdef Py_ssize_t row, i
    cdef bits_t best, key
    for row in range(rows):
        best = least_key(terms)
        for i in range(length):
            key = key_of(ordering, terms[row * length + i])
            best = max(best, key)
        totals[row] = value_of(ordering, best)


cdef ReductionLoops loops_for(Ordering ordering, bits_t* kind):
    cdef void (*by_columns)(
        Reducer*, bits_t*, bits_t*, Py_ssize_t, Py_ssize_t, Py_ssize_t, bint
    ) noexcept nogil
    cdef void (*by_rows)(Reducer*, bits_t*, bits_t*, Py_ssize_t, Py_ssize_t) noexcept nogil
    cdef ReductionLoops loops = ReductionLoops()
    cdef bits_t identity = value_of(ordering, least_key(kind))
    by_columns = combine_rows
    by_rows = reduce_rows
    loops.reducer.combine_rows = <combine_rows_t>by_columns
    loops.reducer.reduce_rows = <reduce_rows_t>by_rows
    loops.reducer.term_size = loops.reducer.total_size = sizeof(bits_t)
    loops.reducer.ordering = ordering
    memcpy(loops.reducer.identity, &identity, sizeof(bits_t))
    loops.of_totals = loops
    return loops


cdef publish(str operation, str dtype):
    cdef Ordering ordering = ordering_of(dtype, ITEMSIZE[dtype], operation == "minimum")
    cdef ReductionLoops loops
    if ITEMSIZE[dtype] == 1:
        loops = loops_for(ordering, <int8_t*>NULL)
    elif ITEMSIZE[dtype] == 2:
        loops = loops_for(ordering, <int16_t*>NULL)
    elif ITEMSIZE[dtype] == 4:
        loops = loops_for(ordering, <int32_t*>NULL)
    else:
        loops = loops_for(ordering, <int64_t*>NULL)
    if dtype == "bool":
        loops.reducer.identity[0] = operation == "minimum"
    LOOPS[operation][dtype] = loops


for name in DTYPES:
    publish("maximum", name)
    publish("minimum", name)

"""What the reduction pass and the loops of each combining operation know of each other."""

from libc.stdint cimport uint64_t

from .loops cimport loop_t
from .passes cimport MAX_RANK, Pass

cdef enum:
    # A reduction's order: term t of each leaf goes to lane t % LANES, the lanes fold in halves,
    # and the leaves combine pairwise.
    LANES = 16
    LEAF = 256
    MOST_LEAVES = 16
    LONGEST_ROW = MOST_LEAVES * LEAF
    WIDEST_TOTAL = 16
    MOST_CASTS = 3

# How the bits of a value become an integer that sorts as a maximum or a minimum needs.
cdef struct Ordering:
    uint64_t magnitude  # the bits of a float other than its sign; none for an integer
    uint64_t infinity   # a greater magnitude is a NaN
    uint64_t flip       # the bits to invert, for a minimum or an unsigned type

cdef struct Reducer

# Combines `rows` rows of terms, `step` bytes apart, with the totals. `fresh` totals are not read.
ctypedef void (*combine_rows_t)(
    Reducer* reducer, char* totals, char* terms, Py_ssize_t width, Py_ssize_t rows, Py_ssize_t step,
    bint fresh,
) noexcept nogil

# totals[i] = the reduction of row i. Each row has `length` terms, from 1 to LONGEST_ROW.
ctypedef void (*reduce_rows_t)(
    Reducer* reducer, char* totals, char* terms, Py_ssize_t rows, Py_ssize_t length
) noexcept nogil

cdef struct Reducer:
    int term_size
    int total_size
    combine_rows_t combine_rows
    reduce_rows_t reduce_rows
    loop_t finish                   # turns totals into numbers; NULL if they are numbers already
    char identity[WIDEST_TOTAL]     # the total of no terms
    Ordering ordering

cdef struct Ending:
    Reducer terms
    Reducer totals
    loop_t casts[MOST_CASTS]  # from the totals' type to the output's


cdef class ReductionLoops:
    cdef Reducer reducer
    cdef readonly ReductionLoops of_totals


cdef class ReductionPass(Pass):
    cdef Py_ssize_t shape[MAX_RANK]
    cdef int rank
    cdef uint64_t reduced
    cdef Ending* endings

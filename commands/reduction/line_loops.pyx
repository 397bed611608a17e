"""Walks along one axis: the search for an extreme element, and running sums.

Both see a tensor as (outer, size, inner), where `size` is that of the axis. They walk strips of
neighbouring lines together, so that the loops run along memory.
"""

cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdint cimport INT32_MIN, int8_t, int16_t, int32_t, int64_t, uint64_t

from ...runtime.cpu.dense cimport DenseRunner, data_of
from ...runtime.cpu.orderings cimport bits_t, least_key, ordering_of, search_key
from ...runtime.cpu.passes cimport ceil_divide
from ...runtime.cpu.reductions cimport Ordering

from ...registry.dtypes import FLOATS, ITEMSIZE
from ...runtime.cpu.buffers import empty

cnp.import_array()

ctypedef fused term:
    float
    double
    uint64_t

ctypedef fused total:
    double
    uint64_t

cdef enum:
    STRIP = 1024
    BLOCK = 256         # a search along memory finds the best block first, then the place in it
    PART = 256 * BLOCK  # of a long line, for one thread
    SHORT_LINE = 16

cdef struct Lines:
    Py_ssize_t outer
    Py_ssize_t size
    Py_ssize_t inner
    Py_ssize_t strips   # of each outer position
    int itemsize
    char* x
    char* y

cdef struct Searching:
    Lines lines
    Ordering ordering
    bint last
    Py_ssize_t parts    # of each line; with more than one, `y` has a candidate for each
    int64_t* winners

cdef struct Summing:
    Lines lines
    bint is_float
    bint exclusive
    bint reverse


cdef Lines lines_of(shape, dtype):
    outer, size, inner = shape
    return Lines(outer, size, inner, ceil_divide(inner, STRIP), ITEMSIZE[dtype], NULL, NULL)


cdef inline double work_of(Lines* lines, double cost) noexcept:
    return cost * lines.outer * (lines.size + SHORT_LINE) * lines.inner


cdef class Search(DenseRunner):
    """argmax, or with `least` argmin."""

    cdef Searching job

    def __init__(self, shape, dtype, least, last, target):
        super().__init__([dtype], "int64", target)
        self.job.lines = lines_of(shape, dtype)
        self.job.last = last
        self.job.ordering = ordering_of(dtype, ITEMSIZE[dtype], least)
        self.job.parts = ceil_divide(self.job.lines.size, PART) if self.job.lines.inner == 1 else 1

    cdef int run_dense(self, PyObject** inputs, cnp.ndarray output) except -1:
        cdef Searching job = self.job
        cdef Py_ssize_t items = job.lines.outer * job.lines.strips * job.parts
        if not cnp.PyArray_SIZE(output):
            return 0
        candidates = output if job.parts == 1 else empty((items,), "int64")
        job.lines.x, job.lines.y = data_of(inputs[0]), data_of(<PyObject*>candidates)
        job.winners = NULL
        self.share(search, &job, items, work_of(&job.lines, job.lines.itemsize))
        if job.parts > 1:
            job.winners = <int64_t*>data_of(<PyObject*>output)
            search(&job, 0, job.lines.outer, NULL)
        return 0


cdef void search(void* argument, Py_ssize_t start, Py_ssize_t end, void* _) noexcept nogil:
    cdef Searching* job = <Searching*>argument
    if job.lines.itemsize == 1:
        search_items(job, <int8_t*>job.lines.x, start, end)
    elif job.lines.itemsize == 2:
        search_items(job, <int16_t*>job.lines.x, start, end)
    elif job.lines.itemsize == 4:
        search_items(job, <int32_t*>job.lines.x, start, end)
    else:
        search_items(job, <int64_t*>job.lines.x, start, end)


cdef inline void search_items(
    Searching* job, bits_t* x, Py_ssize_t start, Py_ssize_t end
) noexcept nogil:
    """An item is a strip or a part of a line; or, once there are `winners` to write, a line."""
    cdef Py_ssize_t size = job.lines.size, inner = job.lines.inner, item, outer, first
    cdef int64_t* y = <int64_t*>job.lines.y
    for item in range(start, end):
        if job.winners:
            job.winners[item] = best_of(job, x + item * size, y + item * job.parts)
        elif inner > 1:
            outer, first = item // job.lines.strips, item % job.lines.strips * STRIP
            search_strip(
                job, x + outer * size * inner + first, y + outer * inner + first,
                min(inner - first, STRIP),
            )
        else:
            outer = item if job.parts == 1 else item // job.parts
            first = (item - outer * job.parts) * PART
            y[item] = search_line(job, x + outer * size, first, min(first + PART, size))


cdef inline bint wins(bits_t key, bits_t best, bint last) noexcept nogil:
    return (key > best) | (last & (key == best))


cdef inline int64_t best_of(Searching* job, bits_t* line, int64_t* candidates) noexcept nogil:
    cdef int64_t winner = candidates[0]
    cdef Py_ssize_t part
    cdef bits_t key, best = search_key(job.ordering, line[winner])
    for part in range(1, job.parts):
        key = search_key(job.ordering, line[candidates[part]])
        if wins(key, best, job.last):
            best, winner = key, candidates[part]
    return winner


cdef inline Py_ssize_t search_line(
    Searching* job, bits_t* line, Py_ssize_t start, Py_ssize_t end
) noexcept nogil:
    cdef Ordering ordering = job.ordering
    cdef Py_ssize_t block = start, found = start
    cdef bits_t key, top, best = least_key(line)
    # The greatest of these scores is the last place, or with its bits inverted the first.
    cdef int32_t i, score, place = INT32_MIN, invert = 0 if job.last else -1
    while block < end:
        top = least_key(line)
        for i in range(<int32_t>min(end - block, BLOCK)):
            key = search_key(ordering, line[block + i])
            top = max(top, key)
        if wins(top, best, job.last):
            best, found = top, block
        block += BLOCK
    for i in range(<int32_t>min(end - found, BLOCK)):
        key = search_key(ordering, line[found + i])
        score = (i ^ invert) & -(key == best) | INT32_MIN & -(key != best)
        place = max(place, score)
    return found + (place ^ invert)


cdef inline void search_strip(
    Searching* job, bits_t* x, int64_t* places, Py_ssize_t width
) noexcept nogil:
    cdef Ordering ordering = job.ordering
    cdef bits_t best[STRIP]
    cdef bits_t key
    cdef Py_ssize_t step, i, inner = job.lines.inner
    cdef bint last = job.last
    for i in range(width):
        best[i], places[i] = least_key(x), 0
    for step in range(job.lines.size):
        for i in range(width):
            key = search_key(ordering, x[step * inner + i])
            places[i] = step if wins(key, best[i], last) else places[i]
            best[i] = max(best[i], key)


cdef class RunningSums(DenseRunner):
    """cumsum, from and to arrays of float32, float64 or 64-bit integers."""

    cdef Summing job

    def __init__(self, shape, dtype, exclusive, reverse, target):
        super().__init__([dtype], dtype, target)
        self.job.lines = lines_of(shape, dtype)
        self.job.is_float = dtype in FLOATS
        self.job.exclusive, self.job.reverse = exclusive, reverse

    cdef int run_dense(self, PyObject** inputs, cnp.ndarray output) except -1:
        cdef Summing job = self.job
        cdef double work = work_of(&job.lines, 30 if job.lines.inner == 1 else 10)
        if not cnp.PyArray_SIZE(output):
            return 0
        job.lines.x, job.lines.y = data_of(inputs[0]), data_of(<PyObject*>output)
        return self.share(accumulate, &job, job.lines.outer * job.lines.strips, work)


cdef void accumulate(void* argument, Py_ssize_t start, Py_ssize_t end, void* _) noexcept nogil:
    cdef Summing* job = <Summing*>argument
    cdef double reals[STRIP]
    cdef uint64_t wholes[STRIP]
    if not job.is_float:
        accumulate_strips(job, &wholes[0], <uint64_t*>job.lines.x, start, end)
    elif job.lines.itemsize == 4:
        accumulate_strips(job, &reals[0], <float*>job.lines.x, start, end)
    else:
        accumulate_strips(job, &reals[0], <double*>job.lines.x, start, end)


cdef inline void accumulate_strips(
    Summing* job, total* totals, term* x, Py_ssize_t start, Py_ssize_t end
) noexcept nogil:
    cdef Py_ssize_t size = job.lines.size, inner = job.lines.inner, item, first, corner
    cdef term* y = <term*>job.lines.y
    cdef total alone
    for item in range(start, end):
        if inner == 1:  # one total, which can stay in a register
            accumulate_strip(job, &alone, x + item * size, y + item * size, 1)
        else:
            first = item % job.lines.strips * STRIP
            corner = item // job.lines.strips * size * inner + first
            accumulate_strip(job, totals, x + corner, y + corner, min(inner - first, STRIP))


cdef inline void accumulate_strip(
    Summing* job, total* totals, term* x, term* y, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t steps = job.lines.size, gap = job.lines.inner, step, i
    if job.reverse:
        x, y, gap = x + (steps - 1) * gap, y + (steps - 1) * gap, -gap
    if job.exclusive:
        for i in range(width):
            y[i] = 0
        y, steps = y + gap, steps - 1
    for i in range(width):
        totals[i] = <total>-0.0  # unlike +0, it changes no sum
    for step in range(steps):
        for i in range(width):
            totals[i] += <total>x[step * gap + i]
            y[step * gap + i] = <term>totals[i]

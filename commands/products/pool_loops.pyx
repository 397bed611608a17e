"""Pools over dense images whose channels come last, and so run side by side in vectors.

With one channel, the elements along the last axis do, where their boxes are alike.
Each element of the result is formed by itself, from a box of the source in index order: a window
from its elements or, where a pool spreads, an element from the windows that hold it.
"""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, INT64_MAX, int32_t, int64_t

from ...runtime.cpu.passes cimport ceil_divide
from ...runtime.cpu.primitives cimport bits_of_double, bits_of_float, double_of_bits, float_of_bits
from ...runtime.cpu.threads cimport WORK_PER_TASK, launch, task_t, workers_for
from .boxes cimport Axis, Span, are_whole, divisor_of, elements_of, windows_with

import math

cnp.import_array()

ctypedef fused real:
    float
    double

cdef enum:
    LANES = 256
    SEGMENT = LANES  # the most elements of the last spatial axis that one task has
    WORK_PER_TERM = 8
    WORK_PER_TAP = 20

cdef enum Operation:
    MAXIMUM
    INTEGER_MAXIMUM  # of int64, in the place of float64
    MEAN
    MEAN_AT_MAXIMA
    SHARES           # of each window's value, one for each of its maxima, in float64
    SPREAD_SHARES
    SPREAD_MEAN

cdef dict OPERATIONS = {
    "maximum": MAXIMUM,
    "integer maximum": INTEGER_MAXIMUM,
    "mean": MEAN,
    "mean at maxima": MEAN_AT_MAXIMA,
    "shares": SHARES,
    "spread shares": SPREAD_SHARES,
    "spread mean": SPREAD_MEAN,
}

cdef struct Job:
    Operation operation
    bint with_pads
    int64_t lowest         # the maximum of no integers
    Axis axes[3]
    Py_ssize_t source_shape[5]
    Py_ssize_t shape[5]    # of the result
    Py_ssize_t task_rows
    Py_ssize_t segment
    Py_ssize_t segments
    void* values
    void* result
    void* source_keys      # x or y of a maximum pool, whichever has the source's shape
    void* result_keys

# Some elements of the result: channels of one position, or positions along the last axis.
cdef struct Box:
    Py_ssize_t source      # the offset of the image's first element
    Py_ssize_t target
    Py_ssize_t lanes
    Py_ssize_t source_step  # from lane to lane
    Py_ssize_t target_step
    Py_ssize_t index[3]
    Span spans[3]

cdef struct Totals:
    int32_t narrow[LANES]  # maxima, as keys
    int64_t wide[LANES]
    double sums[LANES]
    double errors[LANES]   # what adding float64 terms has rounded away
    double ties[LANES]

# Some lanes of a tensor, copied to lie side by side.
cdef struct Lanes:
    double values[LANES]


cdef inline int32_t narrow_key(int32_t bits) noexcept nogil:
    """Keys sort as the floats do, with -0 below +0. The map is its own inverse."""
    return bits ^ (bits >> 31 & INT32_MAX)


cdef inline int64_t wide_key(int64_t bits) noexcept nogil:
    return bits ^ (bits >> 63 & INT64_MAX)


cdef void copy_lanes(
    real* target, Py_ssize_t target_step, real* source, Py_ssize_t source_step, Py_ssize_t lanes
) noexcept nogil:
    cdef Py_ssize_t lane
    if (target_step == 1) & (source_step == 2):
        for lane in range(lanes):
            target[lane] = source[2 * lane]
    else:
        for lane in range(lanes):
            target[lane * target_step] = source[lane * source_step]


cdef inline real* side_by_side(
    real* first, Py_ssize_t step, Py_ssize_t lanes, Lanes* copy
) noexcept nogil:
    if step == 1:
        return first
    copy_lanes(<real*>copy, 1, first, step, lanes)
    return <real*>copy


cdef inline void take_maxima(
    real* values, Totals* totals, Py_ssize_t lanes, bint of_integers
) noexcept nogil:
    cdef Py_ssize_t lane
    cdef int32_t narrow
    cdef int64_t wide
    for lane in range(lanes):
        if real is float:
            narrow = narrow_key(bits_of_float(values[lane]))
            narrow = narrow if values[lane] == values[lane] else INT32_MAX
            totals.narrow[lane] = max(totals.narrow[lane], narrow)
        elif of_integers:
            totals.wide[lane] = max(totals.wide[lane], (<int64_t*>values)[lane])
        else:
            wide = wide_key(bits_of_double(values[lane]))
            wide = wide if values[lane] == values[lane] else INT64_MAX
            totals.wide[lane] = max(totals.wide[lane], wide)


cdef inline void add_term(real* _, Totals* totals, Py_ssize_t lane, double term) noexcept nogil:
    cdef double before = totals.sums[lane], total = before + term, added = total - before
    totals.sums[lane] = total
    if real is double:
        totals.errors[lane] += (before - (total - added)) + (term - added)


cdef inline double total_of(real* _, Totals* totals, Py_ssize_t lane) noexcept nogil:
    """An error is NaN after an infinity, and one of +0 would turn a sum of -0 into +0."""
    cdef double error = totals.errors[lane] if real is double else 0.0
    return totals.sums[lane] + error if error < 0 or error > 0 else totals.sums[lane]


cdef inline double divisor_at(Job* job, Py_ssize_t* window) noexcept nogil:
    cdef double divisor = 1
    cdef int axis
    for axis in range(3):
        divisor *= divisor_of(job.axes + axis, window[axis], job.with_pads)
    return divisor


cdef inline void take(
    real* wanted, Job* job, Box* box, Totals* totals, Py_ssize_t* index, Operation operation
) noexcept nogil:
    """Take one element of the source into the totals. `wanted` has the result's keys."""
    cdef Py_ssize_t* shape = job.source_shape
    cdef Py_ssize_t element = (index[0] * shape[2] + index[1]) * shape[3] + index[2]
    cdef Py_ssize_t at = box.source + element * shape[4], lanes = box.lanes, lane
    cdef Lanes values_copy, keys_copy
    cdef real* values = NULL
    cdef real* keys
    cdef double* shares = <double*>job.values + at  # spreading has a source step of 1
    cdef real key, other
    cdef double divisor, term
    cdef bint matches
    if operation not in (SHARES, SPREAD_SHARES):
        values = side_by_side(<real*>job.values + at, box.source_step, lanes, &values_copy)
    if operation in (MAXIMUM, INTEGER_MAXIMUM):
        take_maxima(values, totals, lanes, operation == INTEGER_MAXIMUM)
    elif operation in (MEAN, SPREAD_MEAN):
        divisor = divisor_at(job, index) if operation == SPREAD_MEAN else 1
        for lane in range(lanes):
            add_term(values, totals, lane, values[lane] / divisor)
    else:
        keys = side_by_side(<real*>job.source_keys + at, box.source_step, lanes, &keys_copy)
        for lane in range(lanes):
            key, other = keys[lane], wanted[lane]
            matches = (key == other) | ((key != key) & (other != other))
            if operation != SHARES:
                term = shares[lane] if operation == SPREAD_SHARES else values[lane]
                add_term(values, totals, lane, term if matches else 0)
            if operation != SPREAD_SHARES:
                totals.ties[lane] += 1.0 if matches else 0.0


cdef inline void pool_box(real* _, Job* job, Box* box, Operation operation) noexcept nogil:
    cdef Totals totals
    cdef Span* spans = box.spans
    cdef Py_ssize_t[3] index
    cdef Py_ssize_t lanes = box.lanes, lane, i, j, k
    cdef Lanes wanted_copy, result_copy
    cdef real* wanted = NULL
    cdef real* result = <real*>job.result + box.target
    cdef double zero = -0.0 if spans[0].count and spans[1].count and spans[2].count else 0.0
    cdef double divisor = divisor_at(job, box.index) if operation == MEAN else 1
    cdef int64_t lowest = job.lowest
    if box.target_step != 1:
        result = <real*>&result_copy
    if operation in (MEAN_AT_MAXIMA, SHARES, SPREAD_SHARES):
        wanted = <real*>job.result_keys + box.target
        wanted = side_by_side(wanted, box.target_step, lanes, &wanted_copy)
    if operation == MAXIMUM:
        lowest = wide_key(bits_of_double(-INFINITY))
    for lane in range(lanes):
        if operation not in (MAXIMUM, INTEGER_MAXIMUM):
            totals.sums[lane], totals.errors[lane], totals.ties[lane] = zero, 0, 0
        elif real is float:
            totals.narrow[lane] = narrow_key(bits_of_float(-INFINITY))
        else:
            totals.wide[lane] = lowest
    for i in range(spans[0].count):
        index[0] = spans[0].first + i * spans[0].step
        for j in range(spans[1].count):
            index[1] = spans[1].first + j * spans[1].step
            for k in range(spans[2].count):
                index[2] = spans[2].first + k * spans[2].step
                take(wanted, job, box, &totals, index, operation)
    for lane in range(lanes):
        if operation == INTEGER_MAXIMUM:
            (<int64_t*>result)[lane] = totals.wide[lane]
        elif operation == MAXIMUM and real is float:
            result[lane] = float_of_bits(narrow_key(totals.narrow[lane]))
        elif operation == MAXIMUM:
            result[lane] = <real>double_of_bits(wide_key(totals.wide[lane]))
        elif operation == SHARES:
            (<double*>job.result)[box.target + lane] = (
                (<real*>job.values)[box.target + lane] / totals.ties[lane]
            )
        elif operation == MEAN_AT_MAXIMA:
            result[lane] = <real>(total_of(_, &totals, lane) / max(totals.ties[lane], 1.0))
        else:
            result[lane] = <real>(total_of(_, &totals, lane) / divisor)
    if box.target_step != 1:
        copy_lanes(<real*>job.result + box.target, box.target_step, result, 1, lanes)


cdef void pool_element(real* _, Job* job, Box* box) noexcept nogil:
    """Each branch gets loops of its own."""
    if job.operation == MAXIMUM:
        pool_box(_, job, box, MAXIMUM)
    elif job.operation == MEAN:
        pool_box(_, job, box, MEAN)
    elif job.operation == MEAN_AT_MAXIMA:
        pool_box(_, job, box, MEAN_AT_MAXIMA)
    elif job.operation == SHARES:
        pool_box(_, job, box, SHARES)
    elif job.operation == SPREAD_SHARES:
        pool_box(_, job, box, SPREAD_SHARES)
    elif job.operation == SPREAD_MEAN:
        pool_box(_, job, box, SPREAD_MEAN)
    elif real is double:
        pool_box(_, job, box, INTEGER_MAXIMUM)


cdef Span span_at(Job* job, int axis, Py_ssize_t index) noexcept nogil:
    if job.operation >= SPREAD_SHARES:
        return windows_with(job.axes + axis, index)
    return elements_of(job.axes + axis, index)


cdef void count_alike(
    Job* job, Py_ssize_t left, Py_ssize_t width, Span* spans, Py_ssize_t* alike, Box* box
) noexcept nogil:
    """For each column, how many run side by side from there: none, if an earlier one takes it."""
    cdef Axis* axis = job.axes + 2
    cdef bint spreads = job.operation >= SPREAD_SHARES, is_whole
    cdef bint[SEGMENT] whole
    cdef Py_ssize_t column, later
    box.source_step = 1 if spreads or job.shape[4] > 1 else axis.stride
    box.target_step = axis.stride if spreads and job.shape[4] == 1 else 1
    for column in range(width - 1, -1, -1):
        is_whole = are_whole(axis, spans[column] if spreads else Span(left + column, 1, 1))
        whole[column], alike[column], later = is_whole, 1, column + box.target_step
        if job.shape[4] == 1 and later < width and is_whole and whole[later]:
            if (
                spans[later].first == spans[column].first + box.source_step
                and spans[later].count == spans[column].count
            ):
                alike[column], alike[later] = 1 + alike[later], 0


cdef void pool_rows(Job* job, Py_ssize_t task, bint is_double) noexcept nogil:
    """A segment of each of some rows. The spans along the segment are the same in all of them."""
    cdef Py_ssize_t* shape = job.shape
    cdef Py_ssize_t* source = job.source_shape
    cdef Py_ssize_t left = task % job.segments * job.segment
    cdef Py_ssize_t top = task // job.segments * job.task_rows
    cdef Py_ssize_t width = min(job.segment, shape[3] - left), channels = shape[4]
    cdef Py_ssize_t row, column, group, channel, image
    cdef Span[SEGMENT] spans
    cdef Py_ssize_t[SEGMENT] alike
    cdef Box box
    for column in range(width):
        spans[column] = span_at(job, 2, left + column)
    count_alike(job, left, width, spans, alike, &box)
    for row in range(top, min(top + job.task_rows, shape[0] * shape[1] * shape[2])):
        box.index[0], box.index[1] = row // shape[2] % shape[1], row % shape[2]
        box.spans[0], box.spans[1] = span_at(job, 0, box.index[0]), span_at(job, 1, box.index[1])
        image = row // (shape[1] * shape[2]) * source[1] * source[2] * source[3] * channels
        for column in range(width):
            if not alike[column]:
                continue
            box.index[2], box.spans[2] = left + column, spans[column]
            for group in range(ceil_divide(channels, LANES)):
                channel = group * LANES
                box.source = image + channel
                box.target = (row * shape[3] + left + column) * channels + channel
                box.lanes = min(LANES, channels - channel) * alike[column]
                if is_double:
                    pool_element(<double*>NULL, job, &box)
                else:
                    pool_element(<float*>NULL, job, &box)


cdef void pool_floats(void* job, Py_ssize_t task, int worker) noexcept nogil:
    pool_rows(<Job*>job, task, False)


cdef void pool_doubles(void* job, Py_ssize_t task, int worker) noexcept nogil:
    pool_rows(<Job*>job, task, True)


cdef void* data_of(array):
    return NULL if array is None else cnp.PyArray_DATA(<cnp.ndarray?>array)


def pool(
    str operation, *, axes, values, result, bint threaded, bint with_pads,
    source_keys=None, result_keys=None, int64_t lowest=0,
):
    """The arrays have three spatial axes, and one type, but that shares are float64.

    `axes` has `(size, windows, taps, stride, dilation, before, after)` for each.
    """
    cdef Job job
    cdef Axis* axis
    cdef double taps = 1, work
    cdef int index
    source = values if source_keys is None else source_keys
    job.operation, job.with_pads, job.lowest = OPERATIONS[operation], with_pads, lowest
    job.values, job.result = data_of(values), data_of(result)
    job.source_keys, job.result_keys = data_of(source_keys), data_of(result_keys)
    for index in range(5):
        job.source_shape[index], job.shape[index] = source.shape[index], result.shape[index]
    for index in range(3):
        axis = job.axes + index
        axis.size, axis.windows, axis.taps, axis.stride, axis.dilation = axes[index][:5]
        axis.before, axis.after = axes[index][5:]
        axis.common = math.gcd(axis.stride, axis.dilation)
        axis.inverse = pow(<object>(axis.stride // axis.common), -1, axis.dilation // axis.common)
        taps *= max(min(axis.taps, job.source_shape[1 + index]), 1)
    if not result.size:
        return
    work = taps * (job.shape[4] * WORK_PER_TERM + WORK_PER_TAP)  # for each position
    job.segment = <Py_ssize_t>min(100 * WORK_PER_TASK / work + 1, <double>SEGMENT)
    job.segments = ceil_divide(job.shape[3], job.segment)
    job.task_rows = <Py_ssize_t>(10 * WORK_PER_TASK / (work * min(job.segment, job.shape[3]))) + 1
    tasks = job.segments * ceil_divide(job.shape[0] * job.shape[1] * job.shape[2], job.task_rows)
    work *= result.size // job.shape[4]
    launch(
        <task_t>pool_doubles if source.itemsize == 8 else <task_t>pool_floats, &job, tasks,
        workers_for(work, threaded), work,
    )

"""Applies updates to rows, in index order.

Threads own disjoint parts of the target and each walks all the indices, so nothing is atomic and
the order is that of one thread.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from nnc.commands.ew.arithmetic cimport (
    ADD, DIVIDE, MULTIPLY, REPLACE, SUBTRACT, Operation, combine,
)
from nnc.runtime.loops cimport number
from nnc.runtime.primitives cimport prefetch
from nnc.runtime.threads cimport WORK_WORTH_THREADS, run_tasks, workers_for

cnp.import_array()

ctypedef fused index_t:
    int32_t
    int64_t

cdef enum:
    LOOK_AHEAD = 16
    CACHE_LINE = 64
    BATCH = 512

cdef struct Job:
    Operation operation
    char* target
    char* indices
    char* updates
    Py_ssize_t rows
    Py_ssize_t row_length
    Py_ssize_t count
    Py_ssize_t update_stride    # in elements: 0 if every index has the same row of updates
    int itemsize
    bint is_float
    bint wide_indices
    int parts

OPERATIONS = {
    "add": ADD, "subtract": SUBTRACT, "multiply": MULTIPLY, "divide": DIVIDE, "replace": REPLACE
}


cdef inline Py_ssize_t row_of(Py_ssize_t index, Py_ssize_t rows) noexcept nogil:
    return index + (rows if index < 0 else 0)


cdef inline void update_scalars(
    Operation operation, Job* job, number* target, index_t* indices
) noexcept nogil:
    cdef number* updates = <number*>job.updates
    cdef Py_ssize_t i, row, rows = job.rows, stride = job.update_stride
    for i in range(job.count):
        row = row_of(indices[i], rows)
        target[row] = combine(operation, target[row], updates[i * stride])


cdef inline void update_rows(
    Operation operation, Job* job, number* target, Py_ssize_t* rows, Py_ssize_t* positions,
    Py_ssize_t count,
) noexcept nogil:
    cdef Py_ssize_t i, column, length = job.row_length, ahead
    cdef number* row
    cdef number* update
    for i in range(count):
        ahead = min(i + LOOK_AHEAD, count - 1)
        for column in range(min(<Py_ssize_t>(length * sizeof(number) - 1) // CACHE_LINE + 1, 4)):
            prefetch(<char*>(target + rows[ahead] * length) + column * CACHE_LINE)
            prefetch(job.updates + positions[ahead] * sizeof(number) + column * CACHE_LINE)
        row, update = target + rows[i] * length, <number*>job.updates + positions[i]
        for column in range(length):
            row[column] = combine(operation, row[column], update[column])


cdef inline void update(
    Operation operation, Job* job, number* target, Py_ssize_t part
) noexcept nogil:
    cdef Py_ssize_t rows[BATCH]
    cdef Py_ssize_t positions[BATCH]
    cdef Py_ssize_t low = job.rows * part // job.parts, high = job.rows * (part + 1) // job.parts
    cdef Py_ssize_t start = 0, i, row, owned
    if job.row_length == 1 and job.parts == 1:
        if job.wide_indices:
            update_scalars(operation, job, target, <int64_t*>job.indices)
        else:
            update_scalars(operation, job, target, <int32_t*>job.indices)
        return
    while start < job.count:
        # Picking this part's updates without a branch: which part owns one is not predictable.
        owned = 0
        for i in range(start, min(start + BATCH, job.count)):
            row = (<int64_t*>job.indices)[i] if job.wide_indices else (<int32_t*>job.indices)[i]
            row = row_of(row, job.rows)
            rows[owned], positions[owned] = row, i * job.update_stride
            owned += <size_t>(row - low) < <size_t>(high - low)
        update_rows(operation, job, target, rows, positions, owned)
        start += BATCH


cdef void update_typed(Job* job, number* target, Py_ssize_t part) noexcept nogil:
    if job.operation == ADD:
        update(ADD, job, target, part)
    elif job.operation == SUBTRACT:
        update(SUBTRACT, job, target, part)
    elif job.operation == MULTIPLY:
        update(MULTIPLY, job, target, part)
    elif number is float or number is double:
        update(DIVIDE, job, target, part)
    else:
        update(REPLACE, job, target, part)


cdef void run_part(void* argument, Py_ssize_t part, int worker) noexcept nogil:
    cdef Job* job = <Job*>argument
    if job.is_float and job.itemsize == 4:
        update_typed(job, <float*>job.target, part)
    elif job.is_float:
        update_typed(job, <double*>job.target, part)
    elif job.itemsize == 1:
        update_typed(job, <uint8_t*>job.target, part)
    elif job.itemsize == 2:
        update_typed(job, <uint16_t*>job.target, part)
    elif job.itemsize == 4:
        update_typed(job, <uint32_t*>job.target, part)
    else:
        update_typed(job, <uint64_t*>job.target, part)


cdef inline bint all_within(index_t* indices, Py_ssize_t count, Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t i
    cdef int64_t outside = 0
    for i in range(count):
        outside |= (<int64_t>indices[i] + rows) | (rows - 1 - <int64_t>indices[i])
    return outside >= 0


def within(cnp.ndarray indices not None, Py_ssize_t rows):
    """Whether all of some dense int32 or int64 indices name one of `rows` rows."""
    if cnp.PyArray_ITEMSIZE(indices) == 8:
        return all_within(<int64_t*>cnp.PyArray_DATA(indices), cnp.PyArray_SIZE(indices), rows)
    return all_within(<int32_t*>cnp.PyArray_DATA(indices), cnp.PyArray_SIZE(indices), rows)


def is_dense(cnp.ndarray array not None):
    """Whether an array is in C order, aligned and in the machine's byte order."""
    return cnp.PyArray_ISCARRAY_RO(array)


def scatter(
    int operation, cnp.ndarray target not None, cnp.ndarray indices not None,
    cnp.ndarray updates not None, bint threaded,
):
    """All arrays are dense, the indices in range, and the updates one row or a row for each."""
    cdef Job job
    cdef double work
    job.rows, job.count = cnp.PyArray_DIM(target, 0), cnp.PyArray_SIZE(indices)
    if not job.count or not cnp.PyArray_SIZE(target):
        return
    job.operation = <Operation>operation
    job.target, job.indices = <char*>cnp.PyArray_DATA(target), <char*>cnp.PyArray_DATA(indices)
    job.updates = <char*>cnp.PyArray_DATA(updates)
    job.row_length = cnp.PyArray_SIZE(target) // job.rows
    job.update_stride = job.row_length if cnp.PyArray_SIZE(updates) > job.row_length else 0
    job.itemsize = cnp.PyArray_ITEMSIZE(target)
    job.is_float = cnp.PyArray_ISFLOAT(target) and job.operation != REPLACE
    job.wide_indices = cnp.PyArray_ITEMSIZE(indices) == 8
    work = <double>job.count * (3 * job.row_length * job.itemsize + 40)
    # With short rows, walking the indices is most of the work, and every thread would do it.
    job.parts = workers_for(work, threaded and job.row_length * job.itemsize >= CACHE_LINE)
    job.parts = min(job.parts, job.rows)
    if work < WORK_WORTH_THREADS:
        run_tasks(run_part, &job, 1, 1)
    else:
        with nogil:
            run_tasks(run_part, &job, job.parts, job.parts)

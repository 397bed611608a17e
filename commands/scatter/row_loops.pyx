"""Applies updates to rows, in index order.

Threads own disjoint parts of the target and each walks all the indices, so nothing is atomic and
the order is that of one thread.
"""

cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from .arithmetic cimport (
    ADD, DIVIDE, MULTIPLY, REPLACE, SUBTRACT, Operation, combine,
)
from ...runtime.cpu.buffers cimport new_array
from ...runtime.cpu.loops cimport number
from ...runtime.cpu.primitives cimport CACHE_LINE, atomic_store, prefetch
from ...runtime.runners cimport Runner
from ...runtime.cpu.threads cimport fewest_tasks, launch, workers_for

cnp.import_array()

ctypedef fused index_t:
    int32_t
    int64_t

cdef enum:
    SHORT_ROW = 8
    LOOK_AHEAD = 16
    CHECKED_AT_ONCE = 1 << 14
    BATCH = 512
    CACHED = 1 << 20

cdef struct Job:
    Operation operation
    char* target
    char* indices
    char* updates
    Py_ssize_t rows
    Py_ssize_t row_length
    Py_ssize_t count
    Py_ssize_t row_stride       # strides are in elements
    Py_ssize_t column_stride
    Py_ssize_t update_stride    # 0 if every index has the same row of updates
    int itemsize
    bint is_float
    bint wide_indices
    int parts

cdef struct Check:
    char* indices
    Py_ssize_t count
    Py_ssize_t rows
    bint wide
    int64_t failed

OPERATIONS = {
    "add": ADD, "subtract": SUBTRACT, "multiply": MULTIPLY, "divide": DIVIDE, "replace": REPLACE
}


cdef inline Py_ssize_t row_of(Py_ssize_t index, Py_ssize_t rows) noexcept nogil:
    return index + (rows if index < 0 else 0)


cdef inline void update_scalars(
    Operation operation, Job* job, number* target, index_t* indices
) noexcept nogil:
    cdef number* updates = <number*>job.updates
    cdef Py_ssize_t i, row, rows = job.rows, stride = job.update_stride, pitch = job.row_stride
    for i in range(job.count):
        row = row_of(indices[i], rows) * pitch
        target[row] = combine(operation, target[row], updates[i * stride])


cdef inline void update_rows(
    Operation operation, Job* job, number* target, Py_ssize_t* rows, Py_ssize_t* positions,
    Py_ssize_t count,
) noexcept nogil:
    cdef Py_ssize_t i, column, length = job.row_length, ahead
    cdef Py_ssize_t pitch = job.row_stride, step = job.column_stride
    cdef number* row
    cdef number* update
    for i in range(count):
        ahead = min(i + LOOK_AHEAD, count - 1)
        for column in range(min(<Py_ssize_t>(length * sizeof(number) - 1) // CACHE_LINE + 1, 4)):
            prefetch(<char*>(target + rows[ahead] * pitch) + column * CACHE_LINE)
            prefetch(job.updates + positions[ahead] * sizeof(number) + column * CACHE_LINE)
        row, update = target + rows[i] * pitch, <number*>job.updates + positions[i]
        if step == 1 and length >= SHORT_ROW:
            for column in range(length):
                row[column] = combine(operation, row[column], update[column])
        else:
            for column in range(length):
                row[column * step] = combine(operation, row[column * step], update[column])


cdef inline Py_ssize_t pick(
    Job* job, Py_ssize_t start, Py_ssize_t end, Py_ssize_t low, Py_ssize_t high,
    Py_ssize_t* rows, Py_ssize_t* positions,
) noexcept nogil:
    """List the updates from `start` to `end` that go to rows `low` to `high`; return how many."""
    cdef Py_ssize_t i, row, picked = 0, total = job.rows, stride = job.update_stride
    cdef char* indices = job.indices
    cdef bint wide = job.wide_indices
    # Without a branch, as which updates they are is not predictable.
    for i in range(start, end):
        row = row_of((<int64_t*>indices)[i] if wide else (<int32_t*>indices)[i], total)
        rows[picked], positions[picked] = row, i * stride
        picked += <size_t>(row - low) < <size_t>(high - low)
    return picked


cdef inline void update(
    Operation operation, Job* job, number* target, Py_ssize_t part
) noexcept nogil:
    cdef Py_ssize_t rows[BATCH]
    cdef Py_ssize_t positions[BATCH]
    cdef Py_ssize_t low = job.rows * part // job.parts, high = job.rows * (part + 1) // job.parts
    cdef Py_ssize_t start = 0, owned
    if job.row_length == 1:
        if job.wide_indices:
            update_scalars(operation, job, target, <int64_t*>job.indices)
        else:
            update_scalars(operation, job, target, <int32_t*>job.indices)
        return
    while start < job.count:
        owned = pick(job, start, min(start + BATCH, job.count), low, high, rows, positions)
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


cdef void check_part(void* argument, Py_ssize_t part, int worker) noexcept nogil:
    cdef Check* check = <Check*>argument
    cdef Py_ssize_t start = part * CHECKED_AT_ONCE
    cdef Py_ssize_t count = min(check.count - start, CHECKED_AT_ONCE)
    if not (
        all_within(<int64_t*>check.indices + start, count, check.rows) if check.wide
        else all_within(<int32_t*>check.indices + start, count, check.rows)
    ):
        atomic_store(&check.failed, 1)


cpdef bint within(cnp.ndarray indices, Py_ssize_t rows, bint threaded) except -1:
    """Whether all of some dense int32 or int64 indices name one of `rows` rows."""
    cdef Check check = Check(
        <char*>cnp.PyArray_DATA(indices), cnp.PyArray_SIZE(indices), rows,
        cnp.PyArray_ITEMSIZE(indices) == 8, 0,
    )
    cdef double work = 16.0 * check.count
    cdef Py_ssize_t parts = check.count // CHECKED_AT_ONCE + 1
    launch(check_part, &check, parts, workers_for(work, threaded), work)
    return not check.failed


def among(cnp.ndarray indices, Py_ssize_t rows, Py_ssize_t low, Py_ssize_t high):
    """Of dense indices in range, those that name rows `low` to `high`: the rows and positions."""
    cdef Job job
    cdef cnp.npy_intp count = cnp.PyArray_SIZE(indices)
    cdef cnp.ndarray named = cnp.PyArray_EMPTY(1, &count, cnp.NPY_INTP, False)
    cdef cnp.ndarray positions = cnp.PyArray_EMPTY(1, &count, cnp.NPY_INTP, False)
    job.indices, job.rows, job.update_stride = <char*>cnp.PyArray_DATA(indices), rows, 1
    job.wide_indices = cnp.PyArray_ITEMSIZE(indices) == 8
    count = pick(
        &job, 0, count, low, high,
        <Py_ssize_t*>cnp.PyArray_DATA(named), <Py_ssize_t*>cnp.PyArray_DATA(positions),
    )
    return named[:count], positions[:count]


cpdef bint is_dense(cnp.ndarray array) noexcept:
    """Whether an array is in C order, aligned and in the machine's byte order."""
    return cnp.PyArray_ISCARRAY_RO(array)


cpdef bint takes_target(cnp.ndarray array) noexcept:
    """Whether `scatter` can update the array where it lies."""
    return is_dense(array) or (cnp.PyArray_NDIM(array) <= 2 and cnp.PyArray_ISBEHAVED_RO(array))


cpdef int scatter(
    int operation, cnp.ndarray target, cnp.ndarray indices, cnp.ndarray updates, bint threaded
) except -1:
    """The indices are dense and in range. The updates are dense: one row, or a row for each."""
    cdef Job job
    cdef double work
    cdef Py_ssize_t left, batch
    job.rows, job.count = cnp.PyArray_DIM(target, 0), cnp.PyArray_SIZE(indices)
    if not job.count or not cnp.PyArray_SIZE(target):
        return 0
    job.operation = <Operation>operation
    job.target, job.indices = <char*>cnp.PyArray_DATA(target), <char*>cnp.PyArray_DATA(indices)
    job.updates = <char*>cnp.PyArray_DATA(updates)
    job.itemsize = cnp.PyArray_ITEMSIZE(target)
    job.row_length = cnp.PyArray_SIZE(target) // job.rows
    job.row_stride, job.column_stride = job.row_length, 1
    if not is_dense(target):
        job.row_stride = cnp.PyArray_STRIDE(target, 0) // job.itemsize
        job.column_stride = cnp.PyArray_STRIDE(target, cnp.PyArray_NDIM(target) - 1) // job.itemsize
    job.update_stride = job.row_length if cnp.PyArray_SIZE(updates) > job.row_length else 0
    job.is_float = cnp.PyArray_ISFLOAT(target) and job.operation != REPLACE
    job.wide_indices = cnp.PyArray_ITEMSIZE(indices) == 8
    work = <double>job.count * (3 * job.row_length * job.itemsize + 40)
    # For scalars, and short rows that stay cached, walking the indices is the work, and every
    # thread would do it.
    threaded &= job.row_length > 1
    threaded &= job.row_length * job.itemsize >= CACHE_LINE or cnp.PyArray_NBYTES(target) > CACHED
    job.parts = min(workers_for(work, threaded), job.rows)
    # Each part walks all the indices, so a long scatter takes them in batches, for Ctrl-C.
    left, batch = job.count, job.count // fewest_tasks(work) + 1
    work /= job.count
    while left:
        job.count = min(left, batch)
        launch(run_part, &job, job.parts, job.parts, work * job.count)
        job.indices += job.count * cnp.PyArray_ITEMSIZE(indices)
        job.updates += job.count * job.update_stride * job.itemsize
        left -= job.count
    return 0


cdef class Scatter(Runner):
    """A whole scatter at once, on rows of type `working`.

    `load` copies the target to the rows. `convert` and `store`, where the types differ, bring the
    updates to that type and the rows back. `otherwise` takes other layouts and bad indices.
    """

    cdef int operation
    cdef cnp.dtype working
    cdef bint threaded
    cdef Runner load, convert, store, otherwise

    def __init__(self, operation, working, threaded, load, convert, store, otherwise):
        self.operation, self.working, self.threaded = operation, working, threaded
        self.load, self.convert, self.store, self.otherwise = load, convert, store, otherwise

    cdef int run(self, PyObject** inputs, PyObject** outputs, bint aliased) except -1:
        cdef cnp.ndarray indices = <cnp.ndarray>inputs[1], updates = <cnp.ndarray>inputs[2]
        cdef cnp.ndarray rows = <cnp.ndarray>outputs[0]
        cdef PyObject* made
        if not (
            (self.store is not None or takes_target(rows))
            and (self.convert is not None or is_dense(updates))
            and is_dense(indices)
            and within(indices, cnp.PyArray_DIM(rows, 0), self.threaded)
        ):
            return self.otherwise.run(inputs, outputs, aliased)
        if self.convert is not None:
            updates = self.working_like(updates)
            made = <PyObject*>updates
            self.convert.run(inputs + 2, &made, False)
        if self.store is not None:
            rows = self.working_like(rows)
        made = <PyObject*>rows
        if made != inputs[0]:
            self.load.run(inputs, &made, aliased)
        scatter(self.operation, rows, indices, updates, self.threaded)
        if self.store is not None:
            self.store.run(&made, outputs, False)
        return 0

    cdef cnp.ndarray working_like(self, cnp.ndarray array):
        cdef Py_ssize_t* shape = <Py_ssize_t*>cnp.PyArray_DIMS(array)
        return new_array(self.working, cnp.PyArray_NDIM(array), shape, NULL)

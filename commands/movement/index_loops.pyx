"""Gathering along an axis, and its transpose: adding up what goes to each index.

Both see a tensor as (outer, size, inner), where `size` is that of the indexed axis.
"""

cimport numpy as cnp
from cpython.ref cimport PyObject
from cython cimport floating
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from ...runtime.cpu.dense cimport DenseRunner, data_of
from ...runtime.cpu.loops cimport MoveTable, Moves
from ...runtime.cpu.passes cimport MAX_RANK, Operand, ceil_divide, coalesce, copy_box, keep_axes
from ...runtime.cpu.primitives cimport CACHE_LINE, prefetch
from ...runtime.runners cimport Runner

from ...registry.errors import IndexRangeError
from ...runtime.cpu.buffers import empty

cnp.import_array()

cdef enum:
    LOOK_AHEAD = 8      # rows
    TABLE_LOOK_AHEAD = 48
    PREFETCHED_LINES = 4
    STRIP = 256         # the columns whose sums are held at once
    WIDE_ROW = 16
    SPARSEST = 4        # with more rows than this for each index, a table would be mostly unused

cdef struct Indices:
    char* data
    Py_ssize_t count
    Py_ssize_t size
    bint wide           # 64 bits each, or else 32

cdef struct Box:
    int rank
    Py_ssize_t shape[MAX_RANK + 2]
    Py_ssize_t strides[MAX_RANK + 2]

cdef struct Gathering:
    Indices indices
    Moves* moves
    char* source
    char* target
    Box outer
    Box inner
    Py_ssize_t dense_strides[MAX_RANK + 2]  # of the inner box in the target
    Py_ssize_t stride   # along the indexed axis
    Py_ssize_t row_size
    int itemsize
    bint swapped

cdef struct Adding:
    Indices indices
    char* target
    char* updates
    int64_t* positions  # of the indices, sorted by the row that they name; NULL if not sorted
    int64_t* starts     # where each row's positions start, and last their count
    Py_ssize_t inner
    bint wide           # float64, or else float32


cdef inline Py_ssize_t index_at(Indices indices, Py_ssize_t position) noexcept nogil:
    if indices.wide:
        return (<int64_t*>indices.data)[position]
    return (<int32_t*>indices.data)[position]


cdef inline Py_ssize_t row_at(Indices indices, Py_ssize_t position) noexcept nogil:
    cdef Py_ssize_t index = index_at(indices, position)
    return index + (indices.size if index < 0 else 0)


cdef int read_indices(Indices* checked, cnp.ndarray array, Py_ssize_t size) except -1:
    """Refuse an index out of range. The array is of int32, int64 or uint64."""
    cdef Py_ssize_t position, index, lowest = 0, highest = -1
    cdef bint wide = cnp.PyArray_ITEMSIZE(array) == 8
    cdef Indices indices = Indices(data_of(<PyObject*>array), cnp.PyArray_SIZE(array), size, wide)
    for position in range(indices.count):
        index = index_at(indices, position)
        lowest, highest = min(lowest, index), max(highest, index)
    # Read as signed, a huge unsigned index would count from the end.
    if highest >= size or lowest < (0 if cnp.PyArray_ISUNSIGNED(array) else -size):
        culprit = int(array.max()) if int(array.max()) >= size else lowest
        raise IndexRangeError(f"input indices holds {culprit}, but the axis has size {size}")
    checked[0] = indices
    return 0


cdef void describe(Box* box, cnp.ndarray array, int first, int end) noexcept:
    """Some axes of an array, merged into as few as its strides allow."""
    cdef int order[MAX_RANK + 2]
    cdef int axis, axes = 0
    cdef Operand operand
    operand.strides = &box.strides[0]
    for axis in range(first, end):
        box.strides[axis], order[axes] = cnp.PyArray_STRIDE(array, axis), axis
        axes += cnp.PyArray_DIM(array, axis) != 1
    box.rank = coalesce(&operand, 1, <Py_ssize_t*>cnp.PyArray_DIMS(array), order, axes, box.shape)
    keep_axes(&operand, 1, order, box.rank)


cdef class Gather(DenseRunner):
    """index_select. It reads x where it lies, so the time does not depend on x's size."""

    cdef int axis
    cdef MoveTable move_table

    def __init__(self, axis, dtype, index_type, target):
        """With `axis` None, x is flattened."""
        super().__init__([dtype if axis is None else None, index_type], dtype, target)
        self.axis = -1 if axis is None else axis
        self.move_table = target.load("nnc.runtime.cpu.move_loops").MOVES

    cdef int run_dense(self, PyObject** inputs, cnp.ndarray output) except -1:
        cdef cnp.ndarray x = <cnp.ndarray>inputs[0]
        cdef int axis = max(self.axis, 0)
        cdef Py_ssize_t rows
        cdef Gathering job
        if self.axis < 0:
            x = x.reshape(-1)
        read_indices(&job.indices, <cnp.ndarray>inputs[1], cnp.PyArray_DIM(x, axis))
        if not cnp.PyArray_SIZE(output):
            return 0
        job.moves, job.stride = &self.move_table.moves, cnp.PyArray_STRIDE(x, axis)
        job.source, job.target = data_of(<PyObject*>x), data_of(<PyObject*>output)
        job.swapped = not cnp.PyArray_ISNOTSWAPPED(x)
        job.row_size = job.itemsize = cnp.PyArray_ITEMSIZE(x)
        describe(&job.outer, x, 0, axis)
        describe(&job.inner, x, axis + 1, cnp.PyArray_NDIM(x))
        for axis in range(job.inner.rank - 1, -1, -1):
            job.dense_strides[axis] = job.row_size
            job.row_size *= job.inner.shape[axis]
        rows = cnp.PyArray_NBYTES(output) // job.row_size
        return self.share(gather, &job, rows, rows * (40.0 + 2 * job.row_size))


cdef void gather(void* argument, Py_ssize_t start, Py_ssize_t end, void* _) noexcept nogil:
    """Write the result's rows from `start` to `end`."""
    cdef Gathering* job = <Gathering*>argument
    cdef Py_ssize_t first = start % job.indices.count, outer = start // job.indices.count, count
    cdef char* target
    while start < end:
        count = min(job.indices.count - first, end - start)
        target = job.target + start * job.row_size
        gather_rows(job, target, job.source + offset_in(&job.outer, outer), first, first + count)
        if job.swapped:
            job.moves.swap_bytes(target, count * job.row_size // job.itemsize, job.itemsize)
        start, first, outer = start + count, 0, outer + 1


cdef inline Py_ssize_t offset_in(Box* box, Py_ssize_t position) noexcept nogil:
    cdef Py_ssize_t offset = 0
    cdef int axis
    for axis in range(box.rank - 1, 0, -1):
        offset += position % box.shape[axis] * box.strides[axis]
        position //= box.shape[axis]
    return offset + position * box.strides[0]


cdef inline void gather_rows(
    Gathering* job, char* target, char* source, Py_ssize_t first, Py_ssize_t end
) noexcept nogil:
    cdef Py_ssize_t position, size = job.row_size
    if size > job.itemsize and (job.inner.rank > 1 or job.inner.strides[0] != job.itemsize):
        for position in range(first, end):
            copy_box(
                job.moves, job.itemsize, job.inner.rank, job.inner.shape,
                target + (position - first) * size, job.dense_strides,
                source + row_at(job.indices, position) * job.stride, job.inner.strides,
            )
    # A constant size makes each copy one instruction.
    elif size == 1:
        copy_rows(job, target, source, first, end, 1, False)
    elif size == 2:
        copy_rows(job, target, source, first, end, 2, False)
    elif size == 4:
        copy_rows(job, target, source, first, end, 4, False)
    elif size == 8:
        copy_rows(job, target, source, first, end, 8, False)
    else:
        copy_rows(job, target, source, first, end, size, True)


cdef inline void copy_rows(
    Gathering* job, char* target, char* source, Py_ssize_t first, Py_ssize_t end, Py_ssize_t size,
    bint prefetches,
) noexcept nogil:
    cdef Indices indices = job.indices
    cdef Py_ssize_t position, stride = job.stride
    for position in range(first, end):
        if prefetches and position + LOOK_AHEAD < end:
            prefetch_row(source + row_at(indices, position + LOOK_AHEAD) * stride, size)
        memcpy(target, source + row_at(indices, position) * stride, size)
        target += size


cdef inline void prefetch_row(char* row, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t line
    for line in range(min((size - 1) // CACHE_LINE + 1, PREFETCHED_LINES)):
        prefetch(row + line * CACHE_LINE)


cdef class IndexAdd(DenseRunner):
    """index_add, in float32 or float64 arrays. `load` copies x to the result.

    Each element's updates are added in the order of the indices, by one thread. Many narrow rows
    of updates go to a table of sums as they come. Otherwise they are sorted by index, which needs
    no such table. Both ways give the same bits.
    """

    cdef int axis
    cdef Runner load

    def __init__(self, axis, dtype, index_type, load, target):
        super().__init__([None, index_type, dtype], dtype, target)
        self.axis, self.load = axis, load

    cdef int run_dense(self, PyObject** inputs, cnp.ndarray output) except -1:
        cdef PyObject* result = <PyObject*>output
        cdef Py_ssize_t updates = cnp.PyArray_SIZE(<cnp.ndarray>inputs[2]), items, table_size = 0
        cdef Py_ssize_t size = cnp.PyArray_DIM(output, self.axis)
        cdef Adding job
        cdef double work
        cdef int axis
        read_indices(&job.indices, <cnp.ndarray>inputs[1], size)
        if inputs[0] != result:
            self.load.run(inputs, &result, True)
        if not updates:
            return 0
        job.target, job.updates, job.positions = data_of(result), data_of(inputs[2]), NULL
        job.wide, job.inner = cnp.PyArray_ITEMSIZE(output) == 8, 1
        for axis in range(self.axis + 1, cnp.PyArray_NDIM(output)):
            job.inner *= cnp.PyArray_DIM(output, axis)
        items = cnp.PyArray_SIZE(output) // job.inner
        if job.inner < WIDE_ROW and size <= SPARSEST * job.indices.count:
            items, table_size = items // size, 2 * size * job.inner * sizeof(double)
        else:
            tables = empty((job.indices.count + size + 1,), "int64")
            job.positions = <int64_t*>data_of(<PyObject*>tables)
            job.starts = job.positions + job.indices.count
            sort_positions(job.indices, job.positions, job.starts)
        work = 20.0 * (items + updates) + 100.0 * updates / job.inner
        return self.share(add, &job, items, work, table_size)


cdef void sort_positions(Indices indices, int64_t* positions, int64_t* starts) noexcept nogil:
    """A counting sort, which is stable."""
    cdef Py_ssize_t position, row
    memset(starts, 0, (indices.size + 1) * sizeof(int64_t))
    for position in range(indices.count):
        starts[row_at(indices, position)] += 1
    for row in range(indices.size):
        starts[row + 1] += starts[row]
    for position in range(indices.count - 1, -1, -1):
        row = row_at(indices, position)
        starts[row] -= 1
        positions[starts[row]] = position


cdef inline void add_term(double* total, double* error, double term) noexcept nogil:
    """Each addition's rounding error is kept, which makes the sum better than a pairwise one."""
    cdef double before = total[0], after = before + term, absorbed = after - before
    error[0] += (before - (after - absorbed)) + (term - absorbed)
    total[0] = after


cdef inline double corrected(double total, double error) noexcept nogil:
    """The error of an infinite sum is NaN, and adding a zero error would lose a sign of zero."""
    return total + (error if fabs(error) > 0 else -0.0)


cdef void add(void* argument, Py_ssize_t start, Py_ssize_t end, void* table) noexcept nogil:
    cdef Adding* job = <Adding*>argument
    if job.wide:
        add_items(job, <double*>job.target, <double*>table, start, end)
    else:
        add_items(job, <float*>job.target, <double*>table, start, end)


cdef inline void add_items(
    Adding* job, floating* target, double* table, Py_ssize_t start, Py_ssize_t end
) noexcept nogil:
    if job.positions:
        add_sorted(job, target, start, end)
    elif job.inner == 1:  # the constant removes the loop over columns
        add_through_table(job, target, table, start, end, 1)
    else:
        add_through_table(job, target, table, start, end, job.inner)


cdef inline void add_through_table(
    Adding* job, floating* target, double* table, Py_ssize_t start, Py_ssize_t end, Py_ssize_t inner
) noexcept nogil:
    """Each item is an outer position. The table has a total and an error for each element."""
    cdef Indices indices = job.indices
    cdef Py_ssize_t length = indices.size * inner, outer, position, i
    cdef floating* updates = <floating*>job.updates + start * indices.count * inner
    cdef double* row
    for outer in range(start, end):
        for i in range(length):
            table[2 * i], table[2 * i + 1] = target[outer * length + i], 0
        for position in range(indices.count):
            if position + TABLE_LOOK_AHEAD < indices.count:
                prefetch(table + 2 * inner * row_at(indices, position + TABLE_LOOK_AHEAD))
            row = table + 2 * inner * row_at(indices, position)
            for i in range(inner):
                add_term(row + 2 * i, row + 2 * i + 1, updates[i])
            updates += inner
        for i in range(length):
            target[outer * length + i] = <floating>corrected(table[2 * i], table[2 * i + 1])


cdef inline void add_sorted(
    Adding* job, floating* target, Py_ssize_t start, Py_ssize_t end
) noexcept nogil:
    """Each item is a row of the target."""
    cdef Py_ssize_t inner = job.inner, size = job.indices.size, row = start % size
    cdef Py_ssize_t item, first, count, strip, column
    cdef floating* updates = <floating*>job.updates + start // size * job.indices.count * inner
    cdef floating* totals
    for item in range(start, end):
        first, count = job.starts[row], job.starts[row + 1] - job.starts[row]
        totals = target + item * inner
        if count == 1:
            for column in range(inner):
                totals[column] += updates[job.positions[first] * inner + column]
        elif count:
            for strip in range(ceil_divide(inner, STRIP)):
                column = strip * STRIP
                add_strip(
                    totals + column, updates + column, job.positions + first, count, inner,
                    min(inner - column, STRIP),
                )
        row += 1
        if row == size:
            row, updates = 0, updates + job.indices.count * inner


cdef inline void add_strip(
    floating* totals, floating* updates, int64_t* positions, Py_ssize_t count, Py_ssize_t pitch,
    Py_ssize_t width,
) noexcept nogil:
    cdef double sums[STRIP]
    cdef double errors[STRIP]
    cdef Py_ssize_t update, i
    for i in range(width):
        sums[i], errors[i] = totals[i], 0
    for update in range(count):
        for i in range(width):
            add_term(sums + i, errors + i, updates[positions[update] * pitch + i])
    for i in range(width):
        totals[i] = <floating>corrected(sums[i], errors[i])

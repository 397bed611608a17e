"""Copying strided data to and from blocks."""

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport labs
from libc.string cimport memcpy

from .loops cimport MoveTable, Plane
from .primitives cimport (
    CACHE_LINE, HAS_INTERLEAVE, STREAM_BYTES, Vector, barrier, interleave_high, interleave_low,
    stream,
)

ctypedef fused item:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef enum:
    SHORT_ROW = 8
    LONG_FILL = 256  # bytes; a shorter row is filled faster by transposing
    LONGEST_MEMCPY = 2048


cdef void copy_bytes(char* target, char* source, Py_ssize_t size) noexcept nogil:
    """For kilobytes memcpy uses `rep movsb`, which at some distances takes three times as long."""
    cdef Py_ssize_t line
    if size <= LONGEST_MEMCPY:
        memcpy(target, source, size)
        return
    memcpy(target, source, CACHE_LINE)
    memcpy(target + size - CACHE_LINE, source + size - CACHE_LINE, CACHE_LINE)
    line = CACHE_LINE - <uintptr_t>target % CACHE_LINE
    while line + CACHE_LINE < size:
        memcpy(target + line, source + line, CACHE_LINE)
        barrier()  # or the compiler would make this loop a memcpy again
        line += CACHE_LINE


cdef inline void copy_line(
    item* _, char* target, Py_ssize_t target_step, char* source, Py_ssize_t step, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(target + i * target_step, source + i * step, sizeof(item))


cdef inline void copy_lines(
    item* kind, Plane target, Plane source, Py_ssize_t rows, Py_ssize_t columns,
    Py_ssize_t target_step, Py_ssize_t step,
) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(rows):
        copy_line(
            kind, target.data + row * target.row_stride, target_step,
            source.data + row * source.row_stride, step, columns,
        )


cdef inline void fill_lines(
    item* kind, Plane target, Plane source, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    cdef Py_ssize_t row
    cdef item value = 0
    for row in range(rows):
        memcpy(&value, source.data + row * source.row_stride, sizeof(item))
        copy_line(
            kind, target.data + row * target.row_stride, sizeof(item), <char*>&value, 0, columns
        )


cdef inline void repeat_items(
    item* kind, char* target, char* source, Py_ssize_t count, Py_ssize_t times
) noexcept nogil:
    cdef Py_ssize_t i
    cdef item value = 0
    for i in range(count):
        memcpy(&value, source + i * sizeof(item), sizeof(item))
        copy_line(kind, target + i * times * sizeof(item), sizeof(item), <char*>&value, 0, times)


cdef inline Plane transposed(Plane plane) noexcept nogil:
    plane.row_stride, plane.column_stride = plane.column_stride, plane.row_stride
    return plane


cdef inline void shuffle(item* _, Vector* vectors) noexcept nogil:
    """One round of a transposition. A square takes log2 of its side."""
    cdef Vector before[16]
    cdef int half = 8 // sizeof(item), i
    for i in range(2 * half):
        before[i] = vectors[i]
    for i in range(half):
        vectors[2 * i] = interleave_low(before[i], before[half + i], sizeof(item))
        vectors[2 * i + 1] = interleave_high(before[i], before[half + i], sizeof(item))


cdef inline void transpose_square(
    item* kind, char* target, Py_ssize_t target_step, char* source, Py_ssize_t step
) noexcept nogil:
    cdef Vector vectors[16]
    cdef int side = 16 // sizeof(item), i
    for i in range(side):
        memcpy(vectors + i, source + i * step, 16)
    shuffle(kind, vectors)
    if side > 2:
        shuffle(kind, vectors)
    if side > 4:
        shuffle(kind, vectors)
    if side > 8:
        shuffle(kind, vectors)
    for i in range(side):
        memcpy(target + i * target_step, vectors + i, 16)


cdef void transpose(
    item* kind, Plane target, Plane source, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    """The target's rows and the source's columns are contiguous, and fill a square or more."""
    cdef Py_ssize_t side = 16 // sizeof(item), row, column, top, left
    for column in range((columns + side - 1) // side):
        left = min(column * side, columns - side)  # the last square overlaps the one before
        for row in range((rows + side - 1) // side):
            top = min(row * side, rows - side)
            transpose_square(
                kind,
                target.data + top * target.row_stride + left * sizeof(item), target.row_stride,
                source.data + left * source.column_stride + top * sizeof(item),
                source.column_stride,
            )


cdef void copy_items(
    item* kind, Plane target, Plane source, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    cdef Py_ssize_t size = sizeof(item), row
    cdef bint fills = not source.column_stride and columns * size >= LONG_FILL
    cdef bint crosses_lines = (
        labs(source.column_stride) >= CACHE_LINE
        and 0 < labs(source.row_stride) < labs(source.column_stride)
    )
    if not source.column_stride and target.row_stride == columns * size and (
        source.row_stride == target.column_stride == size and 2 <= columns <= 4
    ):
        if columns == 2:
            repeat_items(kind, target.data, source.data, rows, 2)
        elif columns == 3:
            repeat_items(kind, target.data, source.data, rows, 3)
        else:
            repeat_items(kind, target.data, source.data, rows, 4)
        return
    if HAS_INTERLEAVE and min(rows, columns) * size >= 16 and not fills:
        if target.column_stride == source.row_stride == size:
            transpose(kind, target, source, rows, columns)
            return
        if target.row_stride == source.column_stride == size:
            transpose(kind, transposed(target), transposed(source), columns, rows)
            return
    if (columns < SHORT_ROW and rows > columns) or (crosses_lines and rows >= SHORT_ROW):
        target, source = transposed(target), transposed(source)
        rows, columns = columns, rows
    # Each branch with constant steps compiles to its own vector loop.
    if target.column_stride != size:
        copy_lines(kind, target, source, rows, columns, target.column_stride, source.column_stride)
    elif source.column_stride == size:
        for row in range(rows):
            copy_bytes(
                target.data + row * target.row_stride,
                source.data + row * source.row_stride,
                columns * size,
            )
    elif source.column_stride == 0:
        fill_lines(kind, target, source, rows, columns)
    elif source.column_stride == 2 * size:
        copy_lines(kind, target, source, rows, columns, size, 2 * size)
    elif source.column_stride == 3 * size:
        copy_lines(kind, target, source, rows, columns, size, 3 * size)
    elif source.column_stride == -size:
        copy_lines(kind, target, source, rows, columns, size, -size)
    else:
        copy_lines(kind, target, source, rows, columns, size, source.column_stride)


cdef void copy(
    Plane target, Plane source, Py_ssize_t rows, Py_ssize_t columns, int itemsize
) noexcept nogil:
    if itemsize == 4:
        copy_items(<uint32_t*>NULL, target, source, rows, columns)
    elif itemsize == 8:
        copy_items(<uint64_t*>NULL, target, source, rows, columns)
    elif itemsize == 2:
        copy_items(<uint16_t*>NULL, target, source, rows, columns)
    else:
        copy_items(<uint8_t*>NULL, target, source, rows, columns)


cdef void stream_out(char* target, char* source, Py_ssize_t size) noexcept nogil:
    """Copy without first reading the target into the cache."""
    cdef Py_ssize_t head = min(size, <Py_ssize_t>(-<uintptr_t>target % CACHE_LINE))
    cdef Py_ssize_t i, body = (size - head) // CACHE_LINE * CACHE_LINE
    if head:
        memcpy(target, source, head)
    for i in range(body // STREAM_BYTES):
        stream(target + head + i * STREAM_BYTES, source + head + i * STREAM_BYTES)
    if head + body < size:
        memcpy(target + head + body, source + head + body, size - head - body)


cdef inline void reverse_items(char* data, Py_ssize_t length, int itemsize) noexcept nogil:
    cdef Py_ssize_t i
    cdef int low
    cdef char* first
    for i in range(length):
        first = data + i * itemsize
        for low in range(itemsize // 2):
            first[low], first[itemsize - 1 - low] = first[itemsize - 1 - low], first[low]


cdef void swap_bytes(char* data, Py_ssize_t length, int itemsize) noexcept nogil:
    if itemsize == 4:
        reverse_items(data, length, 4)
    elif itemsize == 8:
        reverse_items(data, length, 8)
    elif itemsize == 2:
        reverse_items(data, length, 2)


cdef MoveTable table = MoveTable()
table.moves.copy = copy
table.moves.copy_bytes = copy_bytes
table.moves.stream = stream_out
table.moves.swap_bytes = swap_bytes
MOVES = table

"""Moves blocks between an operand, wherever its elements lie, and dense panels."""

from libc.stdlib cimport labs

from .blocks cimport Matrix, Mover, Offsets, Panels
from .vectors cimport VECTOR_BYTES, Integers, fill, load, load_part, store, store_part, zip_items

cdef enum:
    MOST_LANES = 16


cdef inline void transpose_square(Integers* first, int step, int count, size_t size) noexcept nogil:
    """Up to 4 by 4. Each perfect shuffle moves a bit of the row's number to the column's."""
    cdef Integers[4] zipped
    cdef int i, half = count // 2
    for _ in range(half):
        for i in range(half):
            zip_items(&zipped[2 * i], first[i * step], first[(i + half) * step], size)
        for i in range(count):
            first[i * step] = zipped[i]


cdef inline void transpose_vectors(Integers* block, size_t itemsize) noexcept nogil:
    """First the items within each piece of 16 bytes, and then the pieces."""
    cdef int items = 16 // itemsize, pieces = VECTOR_BYTES // 16, i
    for i in range(pieces):
        transpose_square(block + i * items, 1, items, itemsize)
    for i in range(items):
        transpose_square(block + i, items, pieces, 16)


cdef inline void transpose(
    char* target, Py_ssize_t* target_rows, char* source, Py_ssize_t* source_rows,
    Py_ssize_t rows, Py_ssize_t columns, size_t itemsize,
) noexcept nogil:
    cdef Integers block[MOST_LANES]
    cdef int lanes = VECTOR_BYTES // itemsize, lane
    if rows == columns == lanes:
        for lane in range(lanes):
            load(block + lane, source + source_rows[lane])
        transpose_vectors(block, itemsize)
        for lane in range(lanes):
            store(target + target_rows[lane], block + lane)
        return
    for lane in range(lanes):
        load_part(block + lane, source + source_rows[min(lane, rows - 1)], columns * itemsize)
    transpose_vectors(block, itemsize)
    for lane in range(lanes):
        if lane < columns:
            store_part(target + target_rows[lane], block + lane, rows * itemsize)


cdef inline void copy_run(char* target, char* source, Py_ssize_t size) noexcept nogil:
    cdef Integers vector
    while size >= VECTOR_BYTES:
        load(&vector, source)
        store(target, &vector)
        target, source, size = target + VECTOR_BYTES, source + VECTOR_BYTES, size - VECTOR_BYTES
    if size:
        load_part(&vector, source, size)
        store_part(target, &vector, size)


cdef inline Py_ssize_t items_in(size_t size, Mover* move) noexcept nogil:
    return size // 4 if move.itemsize == 4 else size // 8


cdef inline char* column_of(Panels* panels, size_t byte) noexcept nogil:
    cdef size_t within = byte & (panels.width - 1)
    return panels.data + within + (byte // panels.width * panels.stride if byte > within else 0)


cdef inline void move_along_rows(Mover* move, Panels* panels, Matrix* matrix) noexcept nogil:
    """A few rows at a time cross all the panels, so that the processor sees a few long streams."""
    cdef Offsets* columns = matrix.columns
    cdef Py_ssize_t* rows = matrix.rows.bytes
    cdef Py_ssize_t pitch = panels.pitch, top = 0, bottom, row, column, run_end, count, room
    cdef bint dense = matrix.encoding.plain and columns.stride == move.itemsize
    cdef char* values
    cdef char* items
    while top < matrix.rows.count:
        bottom = min(top + 8, matrix.rows.count)
        column, run_end = 0, columns.first_run
        while column < columns.count:
            room = panels.width - (column * move.itemsize & (panels.width - 1))
            count = min(min(run_end, columns.count) - column, items_in(room, move))
            values = column_of(panels, column * move.itemsize)
            items = matrix.data + columns.bytes[column]
            for row in range(top, bottom):
                if not dense:
                    move.convert(
                        values + row * pitch, items + rows[row], count, columns.stride,
                        matrix.encoding,
                    )
                elif move.gathers:
                    copy_run(values + row * pitch, items + rows[row], count * move.itemsize)
                else:
                    copy_run(items + rows[row], values + row * pitch, count * move.itemsize)
            column += count
            if column == run_end:
                run_end += columns.run
        top = bottom


cdef inline void transpose_rows(
    Mover* move, Panels* panels, Matrix* matrix, Py_ssize_t top, Py_ssize_t bottom,
    Py_ssize_t first_run_end,
) noexcept nogil:
    """Transposes square blocks. Those that need converting pass through a staging block."""
    cdef Offsets* rows = matrix.rows
    cdef Py_ssize_t lanes = items_in(VECTOR_BYTES, move)
    cdef Py_ssize_t lane, left = 0, width, row, run_end, count, lowest
    cdef bint dense = matrix.encoding.plain, backwards = dense and rows.stride < 0
    cdef Integers staged[MOST_LANES]
    cdef Py_ssize_t staged_rows[MOST_LANES]
    cdef Py_ssize_t panel_rows[MOST_LANES]
    cdef Py_ssize_t* columns
    cdef char* panel
    cdef char* items
    for lane in range(lanes):
        staged_rows[lane] = lane * VECTOR_BYTES
        panel_rows[lane] = (-lane if backwards else lane) * panels.pitch
    while left < matrix.columns.count:
        width = min(lanes, matrix.columns.count - left)
        columns = matrix.columns.bytes + left
        panel = column_of(panels, left * move.itemsize)
        row, run_end = top, first_run_end
        while row < bottom:
            count = min(min(run_end, bottom) - row, lanes)
            lowest = row + count - 1 if backwards else row
            items = matrix.data + rows.bytes[lowest]
            if not move.gathers:
                move.transpose(
                    items if dense else <char*>staged, columns if dense else staged_rows,
                    panel + lowest * panels.pitch, panel_rows, count, width,
                )
            for lane in range(0 if dense else width):
                move.convert(
                    <char*>(staged + lane), items + columns[lane], count, rows.stride,
                    matrix.encoding,
                )
            if move.gathers:
                move.transpose(
                    panel + lowest * panels.pitch, panel_rows,
                    items if dense else <char*>staged, columns if dense else staged_rows,
                    width, count,
                )
            row += count
            if row == run_end:
                run_end += rows.run
        left += lanes


cdef inline void move_along_columns(Mover* move, Panels* panels, Matrix* matrix) noexcept nogil:
    """A run of rows at a time if the next column is nearer in memory than the next run."""
    cdef Offsets* rows = matrix.rows
    cdef Py_ssize_t top = 0, bottom, end = rows.first_run
    cdef bint by_runs = end < rows.count and (
        labs(matrix.columns.stride) < labs(rows.bytes[end] - rows.bytes[0]) // MOST_LANES
    )
    while top < rows.count:
        bottom = min(end, rows.count) if by_runs else rows.count
        transpose_rows(move, panels, matrix, top, bottom, end)
        top, end = bottom, end + rows.run


cdef inline void clear_last_vectors(Panels* panels, Matrix* matrix, size_t itemsize) noexcept nogil:
    """Lanes past the last column are never stored, but subnormals in them could be slow."""
    cdef size_t size = matrix.columns.count * itemsize
    cdef Integers zeros
    cdef Py_ssize_t row
    cdef char* last
    if size % VECTOR_BYTES:
        last = column_of(panels, size - size % VECTOR_BYTES)
        fill(&zeros, 0)
        for row in range(matrix.rows.count):
            store(last + row * panels.pitch, &zeros)


cdef inline void move_block(Mover* move, Panels* panels, Matrix* matrix) noexcept nogil:
    cdef Py_ssize_t itemsize = matrix.encoding.itemsize
    if move.gathers:
        clear_last_vectors(panels, matrix, move.itemsize)
    if labs(matrix.rows.stride) == itemsize and labs(matrix.columns.stride) > itemsize:
        move_along_columns(move, panels, matrix)
    else:
        move_along_rows(move, panels, matrix)

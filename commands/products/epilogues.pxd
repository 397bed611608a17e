"""Runs element-wise steps on the sums of a contraction while these are in the cache."""

from libc.string cimport memcpy

from ...runtime.cpu.passes cimport Code, run_steps
from .blocks cimport Panels
from .schedule cimport MOST_OPERANDS, Y, has_dense_rows, round_up
from .walks cimport COLUMNS, ROWS, Operand, Walk, stride_of
from .workspaces cimport (
    A_CONSTANT, THE_SUMS, TILE_ROWS, UNCUT, Block, Epilogue, Workspace, corner_of, gather,
    next_part, offsets_of, scatter,
)

cdef enum:
    LONG_ROW = 128  # from here, a row at a time beats copying operands to make a longer run
    LONGEST_RUN = TILE_ROWS * LONG_ROW

# Where the rows of a tile lie for one port.
cdef struct Place:
    int port
    char* data
    Py_ssize_t* rows
    bint is_copy


cdef inline bint lies_as_needed(
    Workspace* space, int operand, Block* tile, bint by_rows
) noexcept nogil:
    """Whether the steps can take an operand where it is: by rows, or else the tile as one run."""
    cdef Operand* source = &space.job.problem.operands[operand]
    cdef Walk* rows = &source.walks[ROWS]
    return has_dense_rows(source) and (
        by_rows
        or not rows.last and stride_of(rows) == space.sums.pitch
        and tile.count[COLUMNS] == space.job.schedule.columns
    )


cdef inline Place fetch(
    Workspace* space, int port, Block* tile, char* sums, bint by_rows
) noexcept nogil:
    """The place of a port's tile. Sums in y are copied, since no step may write what it reads."""
    cdef int operand = space.job.epilogue.operands[port]
    cdef char* buffer = space.registers.buffers + port * space.registers.buffer_size
    cdef Panels copy = Panels(buffer, space.sums.pitch, UNCUT, 0)
    cdef Py_ssize_t* rows
    if operand == THE_SUMS and not space.job.schedule.sums_in_y:
        return Place(port, sums, space.sum_rows, False)
    if operand == THE_SUMS and lies_as_needed(space, Y, tile, False):
        sums = corner_of(space, Y, COLUMNS, tile) + tile.first[ROWS] * copy.pitch
        memcpy(buffer, sums, tile.count[ROWS] * copy.pitch)
    elif operand == THE_SUMS:
        gather(space, &copy, Y, ROWS, COLUMNS, tile)
    elif lies_as_needed(space, operand, tile, by_rows):
        rows = offsets_of(space, operand, ROWS, tile).bytes
        return Place(port, corner_of(space, operand, COLUMNS, tile), rows, False)
    elif port < space.job.epilogue.code.inputs:
        gather(space, &copy, operand, ROWS, COLUMNS, tile)
    return Place(port, buffer, space.sum_rows, True)


cdef inline void run_tile(Workspace* space, Block* tile, char* sums) noexcept nogil:
    cdef Epilogue* epilogue = space.job.epilogue
    cdef Code* code = epilogue.code
    cdef char** registers = space.registers.registers
    cdef Py_ssize_t width = space.job.schedule.columns, length = tile.count[COLUMNS], row
    cdef Py_ssize_t filled = round_up(length, space.job.problem.routines.lanes)
    cdef bint by_rows = width >= LONG_ROW or filled < width
    cdef Panels copy = Panels(NULL, space.sums.pitch, UNCUT, 0)
    cdef Place[MOST_OPERANDS] places
    cdef int port, source, index, count = 0
    for port in range(code.inputs + code.outputs):
        if epilogue.operands[port] == A_CONSTANT:
            registers[port] = epilogue.constants[port]
            continue
        places[count] = fetch(space, port, tile, sums, by_rows)
        count += 1
    if not by_rows:
        length = tile.count[ROWS] * width
    for row in range(tile.count[ROWS] if by_rows else 1):
        for index in range(count):
            registers[places[index].port] = places[index].data + places[index].rows[row]
        run_steps(code, epilogue.ports, space.registers, length)
        for port in range(code.inputs, code.inputs + code.outputs):
            source = code.ports[port].source_register
            if source != port:
                memcpy(registers[port], registers[source], length * code.ports[port].itemsize)
    for index in range(count):
        if places[index].is_copy and places[index].port >= code.inputs:
            copy.data = places[index].data
            scatter(space, &copy, epilogue.operands[places[index].port], tile)


cdef inline void run_epilogue(Workspace* space, Block* strip, char* sums) noexcept nogil:
    """The sums are in y if the schedule puts them there, and else at `sums`."""
    cdef Block tile = strip[0]
    tile.count[ROWS] = 0
    while next_part(&tile, strip, ROWS, TILE_ROWS):
        run_tile(space, &tile, sums)
        sums += TILE_ROWS * space.sums.pitch

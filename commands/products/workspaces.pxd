"""One thread's scratch memory for a contraction, and its moves to and from the operands."""

from ...runtime.cpu.passes cimport Code, Operand as Port, Workspace as Registers
from ...runtime.cpu.passes cimport lay_out_workspace, whole_lines, workspace_head
from .blocks cimport BRANCH, Matrix, Mover, Offsets, Panels, Routines
from .schedule cimport B, MOST_OPERANDS, STRIP, Problem, Schedule, round_up
from .walks cimport BATCH, COLUMNS, DEPTH, ROLES, ROWS, Operand, find_offsets, offset_of

cdef enum:
    UNCUT = 1 << 30  # the width of panels that are plain rows
    TILE_ROWS = 16   # that an epilogue takes at a time

# A range of each role. It has one batch.
cdef struct Block:
    Py_ssize_t first[ROLES]
    Py_ssize_t count[ROLES]

# An element-wise pass that the sums go through. Its outputs take the place of y.
cdef struct Epilogue:
    Code* code
    Port* ports        # these only say which inputs are single values
    int* operands      # for each port: the problem's operand, or one of the two below
    char** constants   # for each constant, a tile's worth of copies

cdef enum:
    THE_SUMS = -1
    A_CONSTANT = -2

cdef struct Job:
    Epilogue* epilogue  # or NULL
    Problem problem
    Schedule schedule
    char* kept_b       # all of a constant b, in panels
    char* workspaces
    Py_ssize_t workspace_size

# One thread's scratch memory.
cdef struct Workspace:
    Job* job
    Offsets offsets[MOST_OPERANDS][ROLES]
    Panels packed_a
    Py_ssize_t* a_rows
    Py_ssize_t* a_columns
    char* packed_b
    Panels sums
    Py_ssize_t* sum_rows
    Panels bias
    Registers* registers


cdef inline char* take(char* memory, Py_ssize_t* used, Py_ssize_t size) noexcept nogil:
    used[0] += whole_lines(size)
    return memory + used[0] - whole_lines(size) if memory else NULL


cdef inline Py_ssize_t* take_table(
    char* memory, Py_ssize_t* used, Py_ssize_t count, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t* table = <Py_ssize_t*>take(memory, used, count * sizeof(Py_ssize_t))
    cdef Py_ssize_t i
    for i in range(count if memory else 0):
        table[i] = i * stride
    return table


cdef inline Py_ssize_t lay_out(Job* job, Workspace* space, char* memory) noexcept nogil:
    """Share out `memory`, and return the bytes that it needs. With NULL, only count them."""
    cdef Schedule* schedule = &job.schedule
    cdef Routines* routines = job.problem.routines
    cdef Py_ssize_t itemsize = routines.itemsize, chunk = schedule.chunk
    cdef Py_ssize_t strip = min(schedule.rows, STRIP), pitch = schedule.columns * itemsize
    cdef Py_ssize_t used = whole_lines(sizeof(Workspace)), b_columns, a_pitch, tile, rows
    cdef Code* code
    cdef char* registers
    cdef Py_ssize_t[ROLES] most
    cdef int operand, role
    space.job = job
    most[ROWS], most[COLUMNS], most[DEPTH] = strip, schedule.columns, chunk
    for operand in range(job.problem.operand_count):
        for role in range(ROWS, ROLES if operand <= B else DEPTH):
            space.offsets[operand][role].count = -1
            space.offsets[operand][role].bytes = <Py_ssize_t*>take(
                memory, &used, most[role] * sizeof(Py_ssize_t)
            )
    if schedule.packs_a and schedule.a_by_rows:
        # An odd number of cache lines keeps the rows from competing for the same sets.
        a_pitch = whole_lines(chunk * itemsize) | 64
        space.packed_a = Panels(take(memory, &used, strip * a_pitch), a_pitch, UNCUT, 0)
        space.a_rows = take_table(memory, &used, strip, a_pitch)
        space.a_columns = take_table(memory, &used, chunk, itemsize)
    elif schedule.packs_a:
        a_pitch = whole_lines(strip * itemsize)
        space.packed_a = Panels(take(memory, &used, chunk * a_pitch), a_pitch, UNCUT, 0)
        space.a_rows = take_table(memory, &used, strip, itemsize)
        space.a_columns = take_table(memory, &used, chunk, a_pitch)
    if schedule.packs_b:
        b_columns = round_up(schedule.columns, min(schedule.columns, routines.panel))
        space.packed_b = take(memory, &used, chunk * b_columns * itemsize)
    space.sum_rows = take_table(memory, &used, strip, pitch)
    space.bias = Panels(take(memory, &used, strip * pitch * job.problem.has_bias), pitch, UNCUT, 0)
    if job.epilogue:
        code = job.epilogue.code
        tile = whole_lines(min(strip, TILE_ROWS) * schedule.columns * code.widest_item)
        registers = take(memory, &used, workspace_head(code) + code.registers * tile)
        space.registers = lay_out_workspace(code, registers, tile) if memory else NULL
    # The sums of a whole block must wait for its next chunk. Those of branches lie elsewhere.
    rows = schedule.rows if chunk < job.problem.sizes[DEPTH] <= BRANCH else strip
    rows = 0 if schedule.sums_in_y else rows
    space.sums = Panels(take(memory, &used, rows * pitch), pitch, UNCUT, 0)
    return used


cdef inline char* batch_of(Workspace* space, int operand, Block* block) noexcept nogil:
    cdef Operand* source = &space.job.problem.operands[operand]
    return source.data + offset_of(&source.walks[BATCH], block.first[BATCH])


cdef inline char* corner_of(Workspace* space, int operand, int role, Block* block) noexcept nogil:
    """Where the block starts along one role."""
    cdef Operand* source = &space.job.problem.operands[operand]
    return batch_of(space, operand, block) + offset_of(&source.walks[role], block.first[role])


cdef inline Offsets* offsets_of(
    Workspace* space, int operand, int role, Block* block
) noexcept nogil:
    cdef Offsets* offsets = &space.offsets[operand][role]
    find_offsets(
        offsets, &space.job.problem.operands[operand].walks[role], block.first[role],
        block.count[role],
    )
    return offsets


cdef inline void move(
    Workspace* space, Mover* mover, Panels* panels, int operand, int down, int across, Block* block
) noexcept nogil:
    cdef Matrix matrix = Matrix(
        batch_of(space, operand, block),
        offsets_of(space, operand, down, block),
        offsets_of(space, operand, across, block),
        &space.job.problem.operands[operand].encoding,
    )
    space.job.problem.routines.move(mover, panels, &matrix)


cdef inline void gather(
    Workspace* space, Panels* panels, int operand, int down, int across, Block* block
) noexcept nogil:
    move(space, &space.job.problem.routines.gatherer, panels, operand, down, across, block)


cdef inline void scatter(
    Workspace* space, Panels* panels, int operand, Block* block
) noexcept nogil:
    move(space, &space.job.problem.routines.scatterer, panels, operand, ROWS, COLUMNS, block)


cdef inline bint next_part(Block* part, Block* whole, int role, Py_ssize_t most) noexcept nogil:
    """Step on along one role. Start with a `part` that is empty there."""
    part.first[role] += part.count[role]
    part.count[role] = min(most, whole.first[role] + whole.count[role] - part.first[role])
    return part.count[role] > 0

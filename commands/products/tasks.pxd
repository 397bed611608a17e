"""One block of a contraction: pack, multiply, add the bias, and write."""

from ...runtime.cpu.passes cimport ceil_divide, whole_lines
from .blocks cimport Matrix, Mover, Offsets, Panels, Product, Routines
from .schedule cimport A, B, BIAS, MOST_OPERANDS, STRIP, Y, Problem, Schedule, round_up
from .walks cimport (
    BATCH, COLUMNS, DEPTH, ROLES, ROWS, Operand, find_offsets, offset_of, stands_still, stride_of,
)

cdef enum:
    UNCUT = 1 << 30  # the width of panels that are plain rows

# A range of each role. It has one batch.
cdef struct Block:
    Py_ssize_t first[ROLES]
    Py_ssize_t count[ROLES]

cdef struct Job:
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
    cdef Py_ssize_t used = whole_lines(sizeof(Workspace)), b_columns, a_pitch
    cdef Py_ssize_t[ROLES] most
    cdef int operand, role
    space.job = job
    most[ROWS], most[COLUMNS], most[DEPTH] = strip, schedule.columns, chunk
    for operand in range(BIAS + job.problem.has_bias):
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
    b_columns = min(schedule.columns, routines.panel)
    if schedule.packs_b:
        b_columns = round_up(schedule.columns, b_columns)
    space.packed_b = take(memory, &used, chunk * b_columns * itemsize)
    space.sum_rows = take_table(memory, &used, strip, pitch)
    space.bias = Panels(take(memory, &used, strip * pitch * job.problem.has_bias), pitch, UNCUT, 0)
    if job.problem.sizes[DEPTH] > chunk:
        strip = schedule.rows
    space.sums = Panels(take(memory, &used, strip * pitch), pitch, UNCUT, 0)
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


cdef inline Panels panels_at(
    Routines* routines, char* data, Py_ssize_t depth, Py_ssize_t columns
) noexcept nogil:
    cdef Py_ssize_t pitch = min(routines.panel, round_up(columns, routines.lanes))
    pitch *= routines.itemsize
    return Panels(data, pitch, routines.panel * routines.itemsize, depth * pitch)


cdef inline Py_ssize_t kept_batch_size(Problem* problem) noexcept nogil:
    cdef Py_ssize_t columns = problem.sizes[COLUMNS]
    cdef Panels panels = panels_at(problem.routines, NULL, problem.sizes[DEPTH], columns)
    return ceil_divide(columns, problem.routines.panel) * panels.stride


cdef inline Panels kept_panels(Job* job, Block* block) noexcept nogil:
    cdef Problem* problem = &job.problem
    cdef Panels panels = panels_at(
        problem.routines, job.kept_b, problem.sizes[DEPTH], problem.sizes[COLUMNS]
    )
    panels.data += block.first[BATCH] * kept_batch_size(problem) + block.first[DEPTH] * panels.pitch
    panels.data += block.first[COLUMNS] // problem.routines.panel * panels.stride
    return panels


cdef inline bint is_ragged(Routines* routines, Block* block) noexcept nogil:
    return block.count[COLUMNS] & (routines.lanes - 1) != 0


cdef inline Panels fetch_b(Workspace* space, Block* block) noexcept nogil:
    cdef Job* job = space.job
    cdef Routines* routines = job.problem.routines
    cdef Py_ssize_t pitch = stride_of(&job.problem.operands[B].walks[DEPTH])
    cdef Py_ssize_t width = routines.panel * routines.itemsize
    cdef Panels panels
    if job.schedule.keeps_b:
        return kept_panels(job, block)
    if job.schedule.packs_b or is_ragged(routines, block):
        panels = panels_at(routines, space.packed_b, block.count[DEPTH], block.count[COLUMNS])
        gather(space, &panels, B, DEPTH, COLUMNS, block)
        return panels
    return Panels(
        corner_of(space, B, COLUMNS, block) + block.first[DEPTH] * pitch, pitch, width, width
    )


cdef inline void fetch_a(Workspace* space, Block* strip, Product* product) noexcept nogil:
    cdef Schedule* schedule = &space.job.schedule
    if not schedule.packs_a:
        product.a = corner_of(space, A, COLUMNS, strip)
        product.a_rows = offsets_of(space, A, ROWS, strip).bytes
        product.a_columns = offsets_of(space, A, DEPTH, strip).bytes
        return
    if schedule.a_by_rows:
        gather(space, &space.packed_a, A, ROWS, DEPTH, strip)
    else:
        gather(space, &space.packed_a, A, DEPTH, ROWS, strip)
    product.a = space.packed_a.data
    product.a_rows, product.a_columns = space.a_rows, space.a_columns


cdef inline void add_bias(
    Workspace* space, Block* strip, char* sums, Py_ssize_t* rows
) noexcept nogil:
    cdef Routines* routines = space.job.problem.routines
    cdef Py_ssize_t vectors = ceil_divide(strip.count[COLUMNS], routines.lanes)
    gather(space, &space.bias, BIAS, ROWS, COLUMNS, strip)
    routines.add(sums, rows, strip.count[ROWS], &space.bias, vectors)


cdef inline void write_strip(Workspace* space, Block* strip, char* sums) noexcept nogil:
    cdef Panels panels = Panels(sums, space.sums.pitch, UNCUT, 0)
    move(space, &space.job.problem.routines.scatterer, &panels, Y, ROWS, COLUMNS, strip)


cdef inline bint next_part(Block* part, Block* whole, int role, Py_ssize_t most) noexcept nogil:
    """Step on along one role. Start with a `part` that is empty there."""
    part.first[role] += part.count[role]
    part.count[role] = min(most, whole.first[role] + whole.count[role] - part.first[role])
    return part.count[role] > 0


cdef inline void finish_block(Workspace* space, Block* block, char* sums) noexcept nogil:
    """Write whole sums, with the bias."""
    cdef Block strip = block[0]
    strip.count[ROWS] = 0
    while next_part(&strip, block, ROWS, STRIP):
        if space.job.problem.has_bias:
            add_bias(space, &strip, sums, space.sum_rows)
        write_strip(space, &strip, sums)
        sums += STRIP * space.sums.pitch


cdef inline void sum_block(Workspace* space, Block* block, char* branch) noexcept nogil:
    """Sum at most a branch of terms into `branch`. If that is NULL, they are all, and go to y."""
    cdef Problem* problem = &space.job.problem
    cdef Schedule* schedule = &space.job.schedule
    cdef Routines* routines = problem.routines
    cdef bint in_y = not branch and schedule.sums_in_y and not is_ragged(routines, block)
    cdef bint has_bias = not branch and problem.has_bias, is_last = False
    cdef bint has_bias_row = has_bias and stands_still(&problem.operands[BIAS].walks[ROWS])
    cdef Block part = block[0]
    cdef Product product
    cdef char* sums
    product.vectors = ceil_divide(block.count[COLUMNS], routines.lanes)
    if has_bias_row:
        part.count[ROWS] = 1
        gather(space, &space.bias, BIAS, ROWS, COLUMNS, &part)
    part.count[DEPTH] = 0
    while not is_last:
        next_part(&part, block, DEPTH, schedule.chunk)
        product.depth, product.fresh = part.count[DEPTH], part.first[DEPTH] == block.first[DEPTH]
        is_last = part.first[DEPTH] + product.depth == block.first[DEPTH] + block.count[DEPTH]
        product.bias = space.bias.data if is_last and has_bias_row else NULL
        product.b = fetch_b(space, &part)
        sums, product.c_rows = branch if branch else space.sums.data, space.sum_rows
        part.first[ROWS], part.count[ROWS] = block.first[ROWS], 0
        while next_part(&part, block, ROWS, STRIP):
            product.rows = part.count[ROWS]
            fetch_a(space, &part, &product)
            if in_y:
                sums = corner_of(space, Y, COLUMNS, &part)
                product.c_rows = offsets_of(space, Y, ROWS, &part).bytes
            (routines.multiply_lanes if problem.lanes else routines.multiply)(sums, &product)
            if is_last and has_bias and not has_bias_row:
                add_bias(space, &part, sums, product.c_rows)
            if is_last and not branch and not in_y:
                write_strip(space, &part, sums)
            if branch or not (product.fresh and is_last):
                sums += STRIP * space.sums.pitch


cdef inline void sum_dot(Workspace* space, Block* block, char* sums) noexcept nogil:
    cdef Problem* problem = &space.job.problem
    problem.routines.dot(
        sums,
        corner_of(space, A, DEPTH, block), stride_of(&problem.operands[A].walks[DEPTH]),
        corner_of(space, B, DEPTH, block), stride_of(&problem.operands[B].walks[DEPTH]),
        block.count[DEPTH],
    )


cdef inline void run_block(Workspace* space, Block* block, char* branch) noexcept nogil:
    """As `sum_block`. A last panel that ends within a vector may go by itself, through scratch."""
    cdef Schedule* schedule = &space.job.schedule
    cdef Routines* routines = space.job.problem.routines
    cdef Py_ssize_t whole = block.count[COLUMNS] & -routines.panel
    cdef bint reads_b = not (schedule.packs_b or schedule.keeps_b)
    cdef Block part = block[0]
    if schedule.is_dot:
        sum_dot(space, block, branch if branch else space.sums.data)
        if not branch:
            finish_block(space, block, space.sums.data)
        return
    if whole and is_ragged(routines, block):
        if reads_b or schedule.sums_in_y and not schedule.packs_a:
            part.count[COLUMNS] = whole
            sum_block(space, &part, branch)
            next_part(&part, block, COLUMNS, routines.panel)
            branch = branch + whole * routines.itemsize if branch else NULL
    sum_block(space, &part, branch)

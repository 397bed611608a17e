"""How a contraction is cut into blocks, and which operands are packed. No choice changes a bit."""

from libc.stdlib cimport labs

from ...runtime.cpu.passes cimport ceil_divide
from .blocks cimport BRANCH, DOT, DOTS, FLOAT, LANES, LEAF, THIN, TILES, Routines
from .walks cimport BATCH, COLUMNS, DEPTH, ROLES, ROWS, Operand, Walk, run_of, stride_of

cdef enum:
    A, B, Y, BIAS
    OTHERS                   # that an epilogue reads, and then writes
    MOST_OPERANDS = OTHERS + 6

cdef enum:
    STRIP = 48               # rows that are packed, multiplied and finished together
    MOST_ROWS = 20 * STRIP   # of a block
    ROW_BYTES = 1024         # of a block whose b is packed
    PACKED_BYTES = 512 << 10  # of b, to stay in the L2 cache
    CACHED_BYTES = 32 << 10  # of b, to stay in the L1 cache wherever it lies
    FEW_ROWS = 12            # these do not repay packing b
    THIN_ROWS = 5            # nor transposing it into memory

# y = a @ b + bias. Vectors run along the columns, and the elements of a are broadcast.
cdef struct Problem:
    Routines* routines
    Py_ssize_t sizes[ROLES]
    Operand operands[MOST_OPERANDS]
    int operand_count
    bint has_bias
    bint has_epilogue
    bint lanes      # a has columns too
    bint constant[2]

cdef struct Schedule:
    int method
    Py_ssize_t batches  # the most that one task has, of each role
    Py_ssize_t rows
    Py_ssize_t columns
    Py_ssize_t chunk    # the terms that are packed at a time
    Py_ssize_t row_blocks
    Py_ssize_t column_blocks
    bint transposed     # a and b have changed places
    bint packs_a
    bint a_by_rows      # packed a has dense rows, and else dense columns
    bint packs_b        # a block at a time
    bint keeps_b        # all of it, once, since it is constant
    bint sums_in_y
    double cycles       # an estimate


cdef inline Py_ssize_t round_up(Py_ssize_t size, Py_ssize_t unit) noexcept nogil:
    return ceil_divide(size, unit) * unit


cdef inline void swap_roles(Problem* problem, int first, int second) noexcept nogil:
    cdef Walk* walks
    cdef int index
    problem.sizes[first], problem.sizes[second] = problem.sizes[second], problem.sizes[first]
    for index in range(problem.operand_count):
        walks = problem.operands[index].walks
        walks[first], walks[second] = walks[second], walks[first]


cdef inline void transpose_problem(Problem* problem) noexcept nogil:
    """Make it y.T = b.T @ a.T. A product of two commutes, so this gives the same bits."""
    problem.operands[A], problem.operands[B] = problem.operands[B], problem.operands[A]
    problem.constant[A], problem.constant[B] = problem.constant[B], problem.constant[A]
    swap_roles(problem, ROWS, COLUMNS)


cdef inline bint is_dense(Operand* operand, int role) noexcept nogil:
    cdef Walk* walk = &operand.walks[role]
    return operand.encoding.plain and not walk.last and stride_of(walk) == operand.encoding.itemsize


cdef inline bint has_dense_rows(Operand* operand) noexcept nogil:
    cdef bint has_one_column = run_of(&operand.walks[COLUMNS]) == 1
    return is_dense(operand, COLUMNS) or operand.encoding.plain and has_one_column


cdef inline bint has_dense_terms(Operand* operand) noexcept nogil:
    """Whether they are floats that lie side by side."""
    return is_dense(operand, DEPTH) and operand.encoding.kind == FLOAT


cdef inline bint has_even_terms(Operand* operand) noexcept nogil:
    return operand.encoding.plain and not operand.walks[DEPTH].last


cdef inline bint has_scattered_terms(Operand* operand) noexcept nogil:
    """Whether each term of a row has a cache line of its own."""
    cdef Walk* depth = &operand.walks[DEPTH]
    cdef int axis
    for axis in range(depth.last + 1):
        if labs(depth.strides[axis]) < 256:
            return False
    return True


cdef inline bint has_short_runs(Operand* operand) noexcept nogil:
    """Whether a row jumps every few terms, to memory that the row before it has not read."""
    cdef Walk* depth = &operand.walks[DEPTH]
    cdef Py_ssize_t span = run_of(depth) * labs(stride_of(depth))
    return depth.last and run_of(depth) < 16 and labs(stride_of(&operand.walks[ROWS])) >= span


cdef inline double moving_cycles(
    Operand* operand, int down, int across, double lanes
) noexcept nogil:
    """About what it takes to gather or scatter one vector."""
    cdef Walk* rows = &operand.walks[down]
    cdef Walk* columns = &operand.walks[across]
    cdef Py_ssize_t itemsize = operand.encoding.itemsize, stride = labs(stride_of(columns))
    cdef double converting = 0 if operand.encoding.plain else lanes / 2
    if stride_of(rows) == itemsize and stride > itemsize:
        return (lanes / 3 + converting) * max(1.0, lanes / run_of(rows))
    if stride <= itemsize:
        return (2 + converting) * max(1.0, lanes / run_of(columns))
    return lanes + 8 * max(1.0, lanes / run_of(columns))


cdef inline bint is_worth_keeping(Problem* problem) noexcept nogil:
    """Whether b is constant, and would take at most twice its own elements once it is packed."""
    cdef Walk* walk
    cdef int role, axis
    if not problem.constant[B] or problem.sizes[COLUMNS] < problem.routines.lanes:
        return False
    for role in range(ROLES):
        walk = &problem.operands[B].walks[role]
        for axis in range(walk.last + 1):
            if role != ROWS and walk.sizes[axis] != 1 and not walk.strides[axis]:
                return False
    return True


cdef inline bint is_cached(Operand* operand, double depth) noexcept nogil:
    return depth * labs(stride_of(&operand.walks[DEPTH])) <= CACHED_BYTES


cdef inline void choose_method(Schedule* schedule, Problem* problem) noexcept nogil:
    cdef Operand* a = &problem.operands[A]
    cdef Operand* b = &problem.operands[B]
    cdef Py_ssize_t rows = problem.sizes[ROWS], depth = problem.sizes[DEPTH]
    cdef bint is_few = rows <= FEW_ROWS
    schedule.method = LANES if problem.lanes else TILES
    schedule.keeps_b = is_worth_keeping(problem)
    schedule.packs_b = not schedule.keeps_b and not (
        has_dense_rows(b) and has_even_terms(b) and (is_few or is_cached(b, depth))
    )
    if schedule.packs_b and rows <= THIN_ROWS and has_dense_terms(b) and not problem.lanes:
        schedule.method, schedule.packs_b = THIN, False
    schedule.packs_a = not problem.lanes and (
        not a.encoding.plain or has_scattered_terms(a) and not is_cached(a, depth)
    )


cdef inline double estimate_cycles(Schedule* schedule, Problem* problem) noexcept nogil:
    """For one batch. This also chooses how to pack a."""
    cdef Operand* a = &problem.operands[A]
    cdef Operand* y = &problem.operands[Y]
    cdef Py_ssize_t lanes = problem.routines.lanes, columns = problem.sizes[COLUMNS]
    cdef double rows = problem.sizes[ROWS], depth = problem.sizes[DEPTH]
    cdef double vectors = ceil_divide(columns, lanes), by_rows, by_terms, passes, packing
    cdef double cycles = depth * max(rows * max(vectors / 2, 0.6), 4.0) + 2 * rows * vectors + 50
    if schedule.method == THIN:
        cycles = (depth + lanes) * vectors * (1 + lanes / 4.0) * (rows // 4 + rows % 4) + 50
    if schedule.packs_a:
        by_rows = moving_cycles(a, ROWS, DEPTH, lanes)
        by_terms = moving_cycles(a, DEPTH, ROWS, lanes)
        schedule.a_by_rows = by_rows <= by_terms
        passes = ceil_divide(columns * problem.routines.itemsize, ROW_BYTES)
        cycles += rows * depth / lanes * min(by_rows, by_terms) * passes
    elif has_short_runs(a):
        cycles += rows * depth
    if schedule.packs_b:
        packing = moving_cycles(&problem.operands[B], DEPTH, COLUMNS, lanes)
        cycles += depth * vectors * packing * (1 + rows / MOST_ROWS) + 50
    if not has_dense_rows(y):
        cycles += rows * vectors * moving_cycles(y, ROWS, COLUMNS, lanes) + 50
    return cycles


cdef inline bint is_dots(Problem* problem) noexcept nogil:
    return (
        problem.sizes[ROWS] == problem.sizes[COLUMNS] == 1
        and has_dense_terms(&problem.operands[A])
        and has_dense_terms(&problem.operands[B])
    )


cdef inline void choose_dots(Schedule* schedule, Problem* problem) noexcept nogil:
    """The lanes hold the batches, unless there are more leaves in each than batches."""
    cdef double terms = <double>problem.sizes[BATCH] * problem.sizes[DEPTH]
    schedule.method, schedule.cycles = DOT, terms / 2 + 300.0 * problem.sizes[BATCH]
    schedule.packs_a = schedule.packs_b = schedule.keeps_b = False
    if min(problem.sizes[BATCH], problem.routines.lanes) * LEAF > problem.sizes[DEPTH]:
        schedule.method, schedule.cycles = DOTS, terms / 2 + 5.0 * problem.sizes[BATCH]
        swap_roles(problem, BATCH, COLUMNS)


cdef inline void choose_tiles(Schedule* schedule, Problem* problem) noexcept nogil:
    """Transpose the problem if that looks quicker."""
    cdef Schedule other
    choose_method(schedule, problem)
    schedule.cycles = problem.sizes[BATCH] * estimate_cycles(schedule, problem)
    if problem.lanes:
        return
    transpose_problem(problem)
    choose_method(&other, problem)
    other.cycles, other.transposed = problem.sizes[BATCH] * estimate_cycles(&other, problem), True
    if other.cycles < 0.95 * schedule.cycles:
        schedule[0] = other
    else:
        transpose_problem(problem)


cdef inline void orient(Schedule* schedule, Problem* problem) noexcept nogil:
    """Choose the method, and the axes that the vectors run along."""
    schedule.transposed = False
    if is_dots(problem):
        choose_dots(schedule, problem)
    else:
        choose_tiles(schedule, problem)
    # Even before an epilogue, since the arithmetic then hides the wait for y's memory.
    schedule.sums_in_y = has_dense_rows(&problem.operands[Y]) and problem.sizes[DEPTH] <= BRANCH


cdef inline bint needs_no_copies(Schedule* schedule, Problem* problem) noexcept nogil:
    """Whether each batch of a block is one call of the method, a fixed step after the last."""
    cdef int index
    for index in range(Y + 1):
        if problem.operands[index].walks[BATCH].last:
            return False
    return (
        schedule.sums_in_y and schedule.rows <= STRIP and problem.sizes[DEPTH] <= schedule.chunk
        and not (schedule.packs_a or schedule.packs_b or schedule.keeps_b)
        and not (problem.has_bias or problem.has_epilogue)
    )


cdef inline void cut_blocks(Schedule* schedule, Problem* problem, Py_ssize_t tasks) noexcept nogil:
    """Choose blocks that suit the caches, and smaller ones if there would be too few `tasks`."""
    cdef Py_ssize_t batches = problem.sizes[BATCH], depth = problem.sizes[DEPTH]
    cdef Py_ssize_t rows = problem.sizes[ROWS], columns = problem.sizes[COLUMNS]
    cdef Py_ssize_t panel = problem.routines.panel, itemsize = problem.routines.itemsize
    cdef bint streams = rows <= FEW_ROWS and not (schedule.packs_b or problem.has_epilogue)
    cdef Py_ssize_t across = ceil_divide(columns * itemsize, ROW_BYTES * (16 if streams else 1))
    cdef Py_ssize_t down = ceil_divide(rows, MOST_ROWS), chunks
    cdef Py_ssize_t wanted = ceil_divide(tasks, batches * ceil_divide(depth, BRANCH))
    if across * down < wanted:
        # Cutting across repeats no packing of b.
        across = min(ceil_divide(wanted, down), ceil_divide(columns, panel))
        down = min(ceil_divide(wanted, across), ceil_divide(rows, FEW_ROWS))
    schedule.columns = round_up(
        ceil_divide(columns, across), panel if across > 1 else problem.routines.lanes
    )
    schedule.rows = round_up(ceil_divide(rows, down), FEW_ROWS) if down > 1 else rows
    schedule.row_blocks = ceil_divide(rows, schedule.rows)
    schedule.column_blocks = ceil_divide(columns, schedule.columns)
    schedule.batches = ceil_divide(batches, tasks) if down == across == 1 and depth <= BRANCH else 1
    depth = min(depth, BRANCH)
    chunks = ceil_divide(depth, BRANCH if schedule.method >= THIN else PACKED_BYTES // ROW_BYTES)
    if streams and schedule.method == TILES and not schedule.keeps_b:
        chunks = ceil_divide(depth, LEAF)
    schedule.chunk = round_up(ceil_divide(depth, chunks), LEAF) if chunks > 1 else max(depth, 1)

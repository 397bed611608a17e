"""How a contraction is cut into blocks, and which operands are packed. No choice changes a bit."""

from libc.stdlib cimport labs

from ...runtime.cpu.passes cimport ceil_divide
from .blocks cimport BRANCH, LEAF, Routines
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
    Py_ssize_t batches  # the most that one task has, of each role
    Py_ssize_t rows
    Py_ssize_t columns
    Py_ssize_t chunk    # the terms that are packed at a time
    Py_ssize_t row_blocks
    Py_ssize_t column_blocks
    bint transposed     # a and b have changed places
    bint is_dot
    bint packs_a
    bint a_by_rows      # packed a has dense rows, and else dense columns
    bint packs_b        # a block at a time
    bint keeps_b        # all of it, once, since it is constant
    bint sums_in_y
    double cycles       # an estimate


cdef inline Py_ssize_t round_up(Py_ssize_t size, Py_ssize_t unit) noexcept nogil:
    return ceil_divide(size, unit) * unit


cdef inline void transpose_problem(Problem* problem) noexcept nogil:
    """Make it y.T = b.T @ a.T. A product of two commutes, so this gives the same bits."""
    cdef Walk* walks
    cdef int index
    problem.operands[A], problem.operands[B] = problem.operands[B], problem.operands[A]
    problem.constant[A], problem.constant[B] = problem.constant[B], problem.constant[A]
    problem.sizes[ROWS], problem.sizes[COLUMNS] = problem.sizes[COLUMNS], problem.sizes[ROWS]
    for index in range(problem.operand_count):
        walks = problem.operands[index].walks
        walks[ROWS], walks[COLUMNS] = walks[COLUMNS], walks[ROWS]


cdef inline bint has_dense_rows(Operand* operand) noexcept nogil:
    cdef Walk* columns = &operand.walks[COLUMNS]
    return (
        operand.encoding.plain and not columns.last
        and stride_of(columns) == operand.encoding.itemsize
    )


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


cdef inline void choose_packing(Schedule* schedule, Problem* problem) noexcept nogil:
    cdef Operand* a = &problem.operands[A]
    cdef Operand* b = &problem.operands[B]
    cdef Operand* y = &problem.operands[Y]
    cdef Py_ssize_t lanes = problem.routines.lanes, itemsize = problem.routines.itemsize
    cdef double rows = problem.sizes[ROWS], depth = problem.sizes[DEPTH]
    cdef Py_ssize_t columns = problem.sizes[COLUMNS]
    cdef double vectors = ceil_divide(columns, lanes), cycles, by_rows, by_terms, passes
    cdef bint is_cached = depth * labs(stride_of(&b.walks[DEPTH])) <= CACHED_BYTES
    schedule.is_dot = rows == columns == 1 and depth and has_even_terms(a) and has_even_terms(b)
    schedule.packs_a = not problem.lanes and (
        not a.encoding.plain
        or has_scattered_terms(a) and depth * labs(stride_of(&a.walks[DEPTH])) > CACHED_BYTES
    )
    schedule.keeps_b = is_worth_keeping(problem)
    schedule.packs_b = not schedule.keeps_b and not (
        has_dense_rows(b) and has_even_terms(b) and (rows <= FEW_ROWS or is_cached)
    )
    schedule.sums_in_y = has_dense_rows(y) and depth <= BRANCH and not problem.has_epilogue
    cycles = depth * max(rows * vectors / 2, 4.0) + 2 * rows * vectors + 50
    if schedule.packs_a:
        by_rows = moving_cycles(a, ROWS, DEPTH, lanes)
        by_terms = moving_cycles(a, DEPTH, ROWS, lanes)
        schedule.a_by_rows = by_rows <= by_terms
        passes = ceil_divide(columns * itemsize, ROW_BYTES)
        cycles += rows * depth / lanes * min(by_rows, by_terms) * passes
    if schedule.packs_b:
        cycles += depth * vectors * moving_cycles(b, DEPTH, COLUMNS, lanes) * (1 + rows / MOST_ROWS)
    if not has_dense_rows(y) or columns % lanes:
        cycles += rows * vectors * moving_cycles(y, ROWS, COLUMNS, lanes)
    schedule.cycles = problem.sizes[BATCH] * (depth + 20 if schedule.is_dot else cycles)


cdef inline void orient(Schedule* schedule, Problem* problem) noexcept nogil:
    """Transpose the problem if that looks quicker."""
    cdef Schedule other
    choose_packing(schedule, problem)
    schedule.transposed, other.transposed = False, True
    if problem.lanes:
        return
    transpose_problem(problem)
    choose_packing(&other, problem)
    if other.cycles < 0.95 * schedule.cycles:
        schedule[0] = other
    else:
        transpose_problem(problem)


cdef inline void cut_blocks(Schedule* schedule, Problem* problem, Py_ssize_t tasks) noexcept nogil:
    """Choose blocks that suit the caches, and smaller ones if there would be too few `tasks`."""
    cdef Py_ssize_t batches = problem.sizes[BATCH], depth = problem.sizes[DEPTH]
    cdef Py_ssize_t rows = problem.sizes[ROWS], columns = problem.sizes[COLUMNS]
    cdef Py_ssize_t panel = problem.routines.panel, itemsize = problem.routines.itemsize
    cdef bint streams = rows <= FEW_ROWS and not (schedule.packs_b or problem.has_epilogue)
    cdef Py_ssize_t across = ceil_divide(columns * itemsize, ROW_BYTES * (16 if streams else 1))
    cdef Py_ssize_t down = ceil_divide(rows, MOST_ROWS)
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
    schedule.chunk = max(depth, 1) if depth <= LEAF else round_up(
        ceil_divide(min(depth, BRANCH), ceil_divide(min(depth, BRANCH), PACKED_BYTES // ROW_BYTES)),
        LEAF,
    )

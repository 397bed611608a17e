"""One block of a contraction: pack, multiply, add the bias, and write."""

from ...runtime.cpu.passes cimport ceil_divide
from .blocks cimport DOTS, TALLEST, THIN, Panels, Product, Routines, strip_t
from .epilogues cimport run_epilogue
from .schedule cimport A, B, BIAS, STRIP, Y, Problem, Schedule, needs_no_copies, round_up
from .walks cimport BATCH, COLUMNS, DEPTH, ROWS, stands_still, stride_of
from .workspaces cimport (
    UNCUT, Block, Job, Workspace, corner_of, gather, next_part, offsets_of, scatter,
)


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


cdef inline void fetch_b(Workspace* space, Block* block, Product* product) noexcept nogil:
    cdef Job* job = space.job
    cdef Routines* routines = job.problem.routines
    cdef Py_ssize_t pitch = stride_of(&job.problem.operands[B].walks[DEPTH])
    cdef Py_ssize_t width = routines.panel * routines.itemsize
    if job.schedule.keeps_b:
        product.b = kept_panels(job, block)
    elif job.schedule.packs_b:
        product.b = panels_at(routines, space.packed_b, block.count[DEPTH], block.count[COLUMNS])
        gather(space, &product.b, B, DEPTH, COLUMNS, block)
    elif job.schedule.method >= THIN:
        product.b.data = corner_of(space, B, DEPTH, block)
        product.b_columns = offsets_of(space, B, COLUMNS, block).bytes
    else:
        product.b = Panels(corner_of(space, B, COLUMNS, block), pitch, width, width)
        product.b.data += block.first[DEPTH] * pitch


cdef inline void fetch_a(Workspace* space, Block* strip, Product* product) noexcept nogil:
    cdef Schedule* schedule = &space.job.schedule
    if schedule.method >= DOTS:
        product.a = corner_of(space, A, DEPTH, strip)
        product.a_rows = offsets_of(space, A, COLUMNS, strip).bytes
        return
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
    cdef Py_ssize_t size = strip.count[COLUMNS] * routines.itemsize
    gather(space, &space.bias, BIAS, ROWS, COLUMNS, strip)
    routines.add(sums, rows, strip.count[ROWS], &space.bias, size)


cdef inline void write_strip(Workspace* space, Block* strip, char* sums) noexcept nogil:
    cdef Panels panels = Panels(sums, space.sums.pitch, UNCUT, 0)
    if space.job.epilogue:
        run_epilogue(space, strip, sums)
    else:
        scatter(space, &panels, Y, strip)


cdef inline void finish_block(Workspace* space, Block* block, char* sums) noexcept nogil:
    """Write whole sums, with the bias."""
    cdef Block strip = block[0]
    strip.count[ROWS] = 0
    while next_part(&strip, block, ROWS, STRIP):
        if space.job.problem.has_bias:
            add_bias(space, &strip, sums, space.sum_rows)
        write_strip(space, &strip, sums)
        sums += STRIP * space.sums.pitch


cdef inline void start_product(
    Product* product, Routines* routines, Block* block, bint in_y
) noexcept nogil:
    product.vectors = ceil_divide(block.count[COLUMNS], routines.lanes)
    product.size = block.count[COLUMNS] * routines.itemsize
    product.c_size = product.size if in_y else product.vectors * routines.lanes * routines.itemsize
    product.bias, product.fresh = NULL, True


cdef inline void multiply(Job* job, char* c, Product* product) noexcept nogil:
    """In strips that are as tall as they can be, but that 4 and 4 rows beat 6 and 2."""
    cdef Routines* routines = job.problem.routines
    cdef strip_t* strips = routines.strips[job.schedule.method]
    cdef bint is_narrow = 2 * product.vectors * routines.lanes <= routines.panel
    cdef Py_ssize_t top = 0, rest, rows
    while top < product.rows:
        rest = product.rows - top
        rows = min(rest, TALLEST if is_narrow else 4 if rest == 8 else 6)
        while not strips[rows]:
            rows -= 1
        strips[rows](c, product, top)
        top += rows


cdef inline void sum_block(Workspace* space, Block* block, char* branch) noexcept nogil:
    """Sum at most a branch of terms into `branch`. If that is NULL, they are all, and go to y."""
    cdef Problem* problem = &space.job.problem
    cdef Schedule* schedule = &space.job.schedule
    cdef Routines* routines = problem.routines
    cdef bint in_y = not branch and schedule.sums_in_y
    cdef bint has_bias = not branch and problem.has_bias, is_last = False
    cdef bint has_bias_row = has_bias and stands_still(&problem.operands[BIAS].walks[ROWS])
    cdef Block part = block[0]
    cdef Product product
    cdef char* sums
    start_product(&product, routines, block, in_y)
    if has_bias_row:
        part.count[ROWS] = 1
        gather(space, &space.bias, BIAS, ROWS, COLUMNS, &part)
    part.count[DEPTH] = 0
    while not is_last:
        next_part(&part, block, DEPTH, schedule.chunk)
        product.depth, product.fresh = part.count[DEPTH], part.first[DEPTH] == block.first[DEPTH]
        is_last = part.first[DEPTH] + product.depth == block.first[DEPTH] + block.count[DEPTH]
        product.bias = space.bias.data if is_last and has_bias_row else NULL
        fetch_b(space, &part, &product)
        sums, product.c_rows = branch if branch else space.sums.data, space.sum_rows
        part.first[ROWS], part.count[ROWS] = block.first[ROWS], 0
        while next_part(&part, block, ROWS, STRIP):
            product.rows = part.count[ROWS]
            fetch_a(space, &part, &product)
            if in_y:
                sums = corner_of(space, Y, COLUMNS, &part)
                product.c_rows = offsets_of(space, Y, ROWS, &part).bytes
            multiply(space.job, sums, &product)
            if is_last and has_bias and not has_bias_row:
                add_bias(space, &part, sums, product.c_rows)
            if is_last and not branch and (problem.has_epilogue or not in_y):
                write_strip(space, &part, sums)
            if branch or not (product.fresh and is_last):
                sums += STRIP * space.sums.pitch


cdef inline void sum_in_place(Workspace* space, Block* block) noexcept nogil:
    """A batch of small products that need no copies. Setting up each would take the longest."""
    cdef Problem* problem = &space.job.problem
    cdef char* c = corner_of(space, Y, COLUMNS, block)
    cdef Product product
    start_product(&product, problem.routines, block, True)
    product.rows, product.depth = block.count[ROWS], block.count[DEPTH]
    product.c_rows = offsets_of(space, Y, ROWS, block).bytes
    fetch_a(space, block, &product)
    fetch_b(space, block, &product)
    for _ in range(block.count[BATCH]):
        multiply(space.job, c, &product)
        product.a += stride_of(&problem.operands[A].walks[BATCH])
        product.b.data += stride_of(&problem.operands[B].walks[BATCH])
        c += stride_of(&problem.operands[Y].walks[BATCH])


cdef inline void sum_batches(Workspace* space, Block* block) noexcept nogil:
    """Write a block of y, in each of its batches."""
    if needs_no_copies(&space.job.schedule, &space.job.problem):
        sum_in_place(space, block)
        return
    for _ in range(block.count[BATCH]):
        sum_block(space, block, NULL)
        block.first[BATCH] += 1

"""The reduction pass: forms terms block by block and combines them, by any operation.

The order of combining (see reductions.pxd) follows from the shapes alone. So layout, tiling,
threads and CPU level cannot change a result's bits.
"""

from cpython.mem cimport PyMem_Free
from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t
from libc.stdlib cimport labs
from libc.string cimport memcpy

from .loops cimport Block, Loop, Plane
from .passes cimport (
    MAX_RANK, MOST_BUFFER_BYTES, Code, Operand, Pass, Scratch, Workspace, ceil_divide, coalesce,
    copy_box, corner, keep_axes, lay_out_workspace, operands_size, release, reserve, run_steps,
    sort_by_stride, whole_lines, workspace_head, zeros,
)
from .threads cimport WORK_PER_TASK, fewest_tasks, launch, workers_for

cdef enum:
    WIDEST_TERM = 8
    SMALLEST_TILE = 96
    WIDE = 128          # from this many columns, a tile is one term of each
    MOST_COLUMNS = 1024
    MOST_PARTS = 64     # unless a reduction is so long that Ctrl-C needs more
    MOST_PART_BYTES = 64 << 20

# The kept axes come first, the last of them being the columns; then the reduced ones.
cdef struct Job:
    Code* code
    Operand* operands
    Ending* endings
    int kept
    int rank
    Py_ssize_t shape[MAX_RANK + 2]
    Py_ssize_t terms        # of each result
    bint along_rows         # a block holds one column's terms together, not one term's columns
    bint in_place           # the terms are wide rows of the one input, combined where they lie
    bint columns_outermost  # in memory, so tiles of the same columns should follow each other
    Py_ssize_t columns      # of a tile
    Py_ssize_t rows         # how many terms of each column a block holds
    Py_ssize_t tiles
    Py_ssize_t tiles_per_task
    Py_ssize_t first_tile   # of the batch of tiles whose parts' totals are held at once
    Py_ssize_t batch
    Py_ssize_t parts        # a long reduction is cut into parts, for threads
    Py_ssize_t part_terms
    char* part_totals
    Py_ssize_t line         # the bytes of one total for each column of a tile
    Py_ssize_t lines        # of each output: its lanes, then its stack of pairwise totals
    char* workspaces
    Py_ssize_t workspace_size


cdef class ReductionLoops:
    """One CPU level's loops for one operation on terms of one type.

    `of_totals` has the loops that combine the totals which these give.
    """


cdef class ReductionPass(Pass):
    """A pass over `shape` whose outputs are reduced over the axes in the mask `reduced`.

    `endings` has, for each output, the loops that combine its terms and those that cast its result.
    """

    def __init__(self, listing, shape, reduced, endings):
        cdef Ending* ending
        cdef ReductionLoops loops
        cdef int index, cast
        super().__init__(listing)
        self.rank, self.reduced = len(shape), reduced
        for index in range(self.rank):
            self.shape[index] = shape[index]
        self.endings = <Ending*>zeros(self.code.outputs, sizeof(Ending))
        for index in range(self.code.outputs):
            loops, casts = endings[index]
            ending = self.endings + index
            ending.terms, ending.totals = loops.reducer, loops.of_totals.reducer
            ending.casts[0] = loops.reducer.finish
            for cast in range(len(casts)):
                ending.casts[1 + cast] = (<Loop?>casts[cast]).function

    def __dealloc__(self):
        PyMem_Free(self.endings)

    cdef int run(self, PyObject** inputs, PyObject** outputs, bint aliased) except -1:
        cdef Job job
        cdef Scratch layout, spaces
        job.code, job.endings = &self.code, self.endings
        layout.heap = spaces.heap = NULL
        job.operands = <Operand*>reserve(&layout, operands_size(job.code, self.rank))
        self.bind(inputs, outputs, self.rank, job.operands)
        try:
            if order_axes(&job, self.rank, self.shape, self.reduced):
                sweep(self, &job, &spaces)
        finally:
            release(&layout)
            release(&spaces)
        return 0


cdef int sweep(Pass owner, Job* job, Scratch* spaces) except -1:
    cdef Code* code = job.code
    cdef Py_ssize_t buffer_size, totals_size, tasks
    cdef int worker, workers, axis
    cdef double work = <double>max(job.terms, 1) * (code.cost + 4)
    for axis in range(job.kept):
        work *= job.shape[axis]
    owner.count_work(work)
    workers = workers_for(work, owner.threaded)
    choose_tile(job, workers)
    find_uniform_inputs(job)
    share_out(job, workers, work)
    buffer_size = whole_lines(job.rows * job.columns * WIDEST_TERM)
    totals_size = (code.outputs * job.lines + MOST_CASTS) * job.line
    job.workspace_size = workspace_head(code) + code.registers * buffer_size + totals_size
    totals_size = job.batch * code.outputs * job.parts * job.line if job.parts > 1 else 0
    job.workspaces = reserve(spaces, workers * job.workspace_size + totals_size)
    job.part_totals = job.workspaces + workers * job.workspace_size
    for worker in range(workers):
        lay_out_workspace(code, job.workspaces + worker * job.workspace_size, buffer_size)
    job.first_tile = 0
    while job.first_tile < job.tiles:
        job.batch = min(job.batch, job.tiles - job.first_tile)
        tasks = ceil_divide(job.batch, job.tiles_per_task) * job.parts
        launch(run_task, job, tasks, workers, work * job.batch / job.tiles)
        if job.parts > 1:
            launch(join_parts, job, job.batch, 1, 0)
        job.first_tile += job.batch
    return 0


cdef Operand* largest_input(Job* job, int rank, Py_ssize_t* shape) noexcept nogil:
    cdef Operand* largest = job.operands
    cdef double size, most = 0
    cdef int index, axis
    for index in range(job.code.inputs):
        size = 1
        for axis in range(rank):
            if job.operands[index].strides[axis]:
                size *= shape[axis]
        if size > most:
            largest, most = job.operands + index, size
    return largest


cdef bint order_axes(Job* job, int rank, Py_ssize_t* shape, uint64_t reduced) noexcept nogil:
    """Kept axes follow memory; reduced ones keep their order. False if there are no results."""
    cdef int order[MAX_RANK + 2]
    cdef int count = job.code.inputs + job.code.outputs, axes = 0, axis, longest = 0, last
    cdef Operand* lead = largest_input(job, rank, shape)
    cdef Py_ssize_t across, along
    for axis in range(rank):
        if not reduced >> axis & 1 and shape[axis] != 1:
            if not shape[axis]:
                return False
            order[axes] = axis
            axes += 1
    sort_by_stride(order, axes, lead.strides)
    job.kept = coalesce(job.operands, count, shape, order, axes, job.shape)
    axes, job.terms = 0, 1
    for axis in range(rank):
        if reduced >> axis & 1 and shape[axis] != 1:
            order[job.kept + axes] = axis
            axes += 1
            job.terms *= shape[axis]
    job.rank = job.kept + coalesce(
        job.operands, count, shape, order + job.kept, axes, job.shape + job.kept
    )
    last = job.kept - 1
    job.columns_outermost = False
    if min(job.shape[last], LEAF) * min(job.terms, LEAF) < SMALLEST_TILE:
        for axis in range(job.kept):
            if job.shape[axis] > job.shape[longest]:
                longest = axis
        job.columns_outermost = longest != last
        order[last], order[longest] = order[longest], order[last]
        job.shape[last], job.shape[longest] = job.shape[longest], job.shape[last]
    keep_axes(job.operands, count, order, job.rank)
    across, along = labs(lead.strides[last]), labs(lead.strides[job.rank - 1])
    job.along_rows = job.terms >= LANES and (job.shape[last] == 1 or 0 < along < across)
    return True


cdef void choose_tile(Job* job, int workers) noexcept nogil:
    cdef Py_ssize_t width = job.shape[job.kept - 1], terms = max(job.terms, 1), pushes
    cdef Py_ssize_t room = LONGEST_ROW if not job.code.step_count else LONGEST_ROW // 4
    cdef int axis, output, widest = WIDEST_TERM
    while room > LEAF and room * job.code.registers * WIDEST_TERM > MOST_BUFFER_BYTES:
        room //= 2
    if job.along_rows:
        job.rows = min(terms, room)
        job.columns = min(width, room // job.rows)
        pushes = ceil_divide(terms, job.rows)
    else:
        job.columns = min(width, room, MOST_COLUMNS)
        if terms <= LEAF:  # too few to cut into parts, so threads share the columns
            job.columns = min(job.columns, max(ceil_divide(width, workers), WIDE))
        job.rows = 1 if job.columns >= WIDE else LEAF
        while job.rows > LANES and job.rows * job.columns > room:
            job.rows //= 2
        job.rows = min(job.rows, terms)
        pushes = ceil_divide(terms, LEAF)
    job.in_place = (
        job.rows == 1 and not job.code.step_count and job.code.inputs == job.code.outputs == 1
        and job.rank == job.kept + 1 and job.operands.plain
        and job.operands.strides[job.kept - 1] == job.code.ports.itemsize
    )
    for output in range(job.code.outputs):
        widest = max(widest, job.endings[output].terms.total_size)
    job.line = whole_lines(job.columns * widest)
    job.lines = 1 + (1 if job.along_rows else min(terms, LANES))
    while pushes > 1:
        job.lines += 1
        pushes = ceil_divide(pushes, 2)
    job.tiles = ceil_divide(width, job.columns)
    for axis in range(job.kept - 1):
        job.tiles *= job.shape[axis]


cdef void find_uniform_inputs(Job* job) noexcept nogil:
    """An input that has one value for a whole block need not be copied to fill it."""
    cdef Operand* operand
    cdef int index, axis
    for index in range(job.code.inputs):
        operand = job.operands + index
        operand.uniform = operand.plain and not job.code.ports[index].needs_fill
        for axis in range(job.kept - 1, job.rank):
            if (job.columns if axis < job.kept else job.rows) > 1:
                operand.uniform &= operand.strides[axis] == 0


cdef void share_out(Job* job, int workers, double work) noexcept nogil:
    cdef Py_ssize_t parts = fewest_tasks(work / job.tiles), room
    job.batch = job.tiles
    job.parts, job.part_terms, job.tiles_per_task = 1, job.terms, job.tiles
    if workers == 1 and fewest_tasks(work) == 1:
        return
    job.tiles_per_task = max(<Py_ssize_t>(job.tiles * (WORK_PER_TASK / work)), 1)
    if job.tiles >= 8 * workers and parts == 1:
        return
    room = MOST_PART_BYTES // (job.code.outputs * job.line)
    parts = max(min(2 * parts, room), MOST_PARTS // min(job.tiles, 8))
    # A part of a power of two of leaves is a whole subtree of the pairwise order.
    job.part_terms = max(job.rows, LEAF) if job.terms > job.rows else LONGEST_ROW
    while (
        <double>job.part_terms * parts < job.terms
        or work * job.part_terms < <double>WORK_PER_TASK * job.tiles * job.terms
    ):
        job.part_terms *= 2
    job.parts = ceil_divide(job.terms, job.part_terms)
    job.part_terms = min(job.part_terms, job.terms)
    job.batch = min(job.tiles, max(room // job.parts, 1))


cdef inline Workspace* workspace(Job* job, int worker) noexcept nogil:
    return <Workspace*>(job.workspaces + worker * job.workspace_size)


cdef inline char* lanes_of(Job* job, Workspace* space, int output) noexcept nogil:
    return space.buffers + job.code.registers * space.buffer_size + output * job.lines * job.line


cdef inline char* stacked(Job* job, Workspace* space, int output, int depth) noexcept nogil:
    """The stack grows down from the end of an output's lines."""
    return lanes_of(job, space, output + 1) - (depth + 1) * job.line


cdef inline char* part_total(
    Job* job, Py_ssize_t tile, int output, Py_ssize_t part
) noexcept nogil:
    return job.part_totals + ((tile * job.code.outputs + output) * job.parts + part) * job.line


cdef Py_ssize_t locate(Job* job, Py_ssize_t tile, Py_ssize_t* start) noexcept nogil:
    """Fill in where a tile starts on the kept axes, and return its number of columns."""
    cdef int last = job.kept - 1, axis
    cdef Py_ssize_t count = ceil_divide(job.shape[last], job.columns)
    if job.columns_outermost:
        start[last] = tile // (job.tiles // count) * job.columns
    else:
        start[last] = tile % count * job.columns
        tile //= count
    for axis in range(last - 1, -1, -1):
        start[axis] = tile % job.shape[axis]
        tile //= job.shape[axis]
    return min(job.columns, job.shape[last] - start[last])


cdef inline void seek(Job* job, Py_ssize_t* start, Py_ssize_t term) noexcept nogil:
    cdef int axis
    for axis in range(job.rank - 1, job.kept, -1):
        start[axis] = term % job.shape[axis]
        term //= job.shape[axis]
    start[job.kept] = term


cdef void gather(
    Job* job, int index, char* block, Py_ssize_t* start, Py_ssize_t columns,
    Py_ssize_t first, Py_ssize_t rows,
) noexcept nogil:
    """Copy terms `first` to `first + rows` of some columns, as a few boxes."""
    cdef Py_ssize_t extents[MAX_RANK + 2]
    cdef Py_ssize_t dense[MAX_RANK + 2]
    cdef Py_ssize_t strides[MAX_RANK + 2]
    cdef Operand* operand = job.operands + index
    cdef int itemsize = job.code.ports[index].itemsize, reduced = job.rank - job.kept, axis, box
    cdef int column_axis = 0 if job.along_rows else reduced
    cdef Py_ssize_t term_step = itemsize if job.along_rows else itemsize * columns
    cdef Py_ssize_t done = 0, taken
    cdef bint whole
    extents[column_axis] = columns
    strides[column_axis] = operand.strides[job.kept - 1]
    dense[column_axis] = itemsize * rows if job.along_rows else itemsize
    while done < rows:
        seek(job, start, first + done)
        taken, whole = 1, True
        for axis in range(job.rank - 1, job.kept - 1, -1):
            box = axis - job.kept + job.along_rows
            extents[box] = 1
            if whole:
                extents[box] = max(min(job.shape[axis] - start[axis], (rows - done) // taken), 1)
            whole = whole and extents[box] == job.shape[axis]
            strides[box], dense[box] = operand.strides[axis], taken * term_step
            taken *= extents[box]
        copy_box(
            job.code.moves, itemsize, reduced + 1, extents,
            block + done * term_step, dense, corner(operand, start, job.rank), strides,
        )
        done += taken
    if operand.swapped:
        job.code.moves.swap_bytes(block, rows * columns, itemsize)


cdef void form_terms(
    Job* job, Workspace* space, Py_ssize_t* start, Py_ssize_t columns,
    Py_ssize_t first, Py_ssize_t rows,
) noexcept nogil:
    cdef Code* code = job.code
    cdef Operand* operand
    cdef int index, last = job.rank - 1
    cdef Py_ssize_t size, across, along
    for index in range(code.inputs):
        operand, size = job.operands + index, code.ports[index].itemsize
        across, along = (size * rows, size) if job.along_rows else (size, size * columns)
        seek(job, start, first)
        if operand.uniform or (
            operand.plain
            and start[last] + rows <= job.shape[last]
            and (rows == 1 or operand.strides[last] == along)
            and (columns == 1 or operand.strides[job.kept - 1] == across)
        ):
            space.registers[index] = corner(operand, start, job.rank)
        else:
            space.registers[index] = space.buffers + index * space.buffer_size
            gather(job, index, space.registers[index], start, columns, first, rows)
    run_steps(code, job.operands, space, rows * columns)


cdef inline char* terms_of(Job* job, Workspace* space, int output) noexcept nogil:
    return space.registers[job.code.ports[job.code.inputs + output].source_register]


cdef inline void merge_totals(
    Job* job, int output, char* to, char* more, Py_ssize_t count
) noexcept nogil:
    cdef Reducer* reducer = &job.endings[output].totals
    reducer.combine_rows(reducer, to, more, count, 1, 0, False)


cdef void combine_block(
    Job* job, Workspace* space, Py_ssize_t columns, Py_ssize_t lane, Py_ssize_t rows, bint fresh
) noexcept nogil:
    """Combine a block of terms, whose first belongs to `lane`, with the lanes."""
    cdef Py_ssize_t groups = rows // LANES, step
    cdef int output
    cdef Reducer* reducer
    cdef char* lanes
    cdef char* terms
    for output in range(job.code.outputs):
        reducer, terms = &job.endings[output].terms, terms_of(job, space, output)
        lanes = lanes_of(job, space, output) + lane * columns * reducer.total_size
        step = LANES * columns * reducer.term_size
        if groups:
            reducer.combine_rows(reducer, lanes, terms, LANES * columns, groups, step, fresh)
        if rows % LANES:
            reducer.combine_rows(
                reducer, lanes, terms + groups * step, rows % LANES * columns, 1, 0,
                fresh and not groups,
            )


cdef void reduce_leaf_by_columns(
    Job* job, Workspace* space, Py_ssize_t* start, Py_ssize_t columns,
    Py_ssize_t first, Py_ssize_t count, int depth,
) noexcept nogil:
    cdef Py_ssize_t lanes = min(count, LANES), lane, done, rows
    cdef Reducer* reducer = &job.endings.terms
    cdef int output
    # One term at a time, a lane is finished before the next, so that its totals stay cached.
    for lane in range(lanes if job.rows == 1 else 1):
        done = lane
        if job.in_place:
            start[job.kept] = first + lane
            reducer.combine_rows(
                reducer, lanes_of(job, space, 0) + lane * columns * reducer.total_size,
                corner(job.operands, start, job.rank), columns, ceil_divide(count - lane, LANES),
                LANES * job.operands.strides[job.kept], True,
            )
            continue
        while done < count:
            rows = min(job.rows, count - done)
            form_terms(job, space, start, columns, first + done, rows)
            combine_block(job, space, columns, lane, rows, done == lane)
            done += max(rows, LANES)
    for output in range(job.code.outputs):
        fold_lanes(job, space, output, lanes, columns, depth)


cdef inline void fold_lanes(
    Job* job, Workspace* space, int output, Py_ssize_t lanes, Py_ssize_t columns, int depth
) noexcept nogil:
    """Fold an output's lanes in halves, and put the result on its stack."""
    cdef Py_ssize_t size = columns * job.endings[output].terms.total_size, half = LANES // 2
    cdef char* totals = lanes_of(job, space, output)
    while half:
        if lanes > half:
            merge_totals(job, output, totals, totals + half * size, (lanes - half) * columns)
            lanes = half
        half //= 2
    memcpy(stacked(job, space, output, depth), totals, size)


cdef void merge_top(Job* job, Workspace* space, int depth, Py_ssize_t columns) noexcept nogil:
    cdef int output
    cdef char* top
    for output in range(job.code.outputs):
        top = stacked(job, space, output, depth - 1)
        merge_totals(job, output, top + job.line, top, columns)


cdef void reduce_terms(
    Job* job, Workspace* space, Py_ssize_t* start, Py_ssize_t columns,
    Py_ssize_t first, Py_ssize_t end,
) noexcept nogil:
    """Leave the totals of terms `first` to `end` at the bottom of each output's stack."""
    cdef Py_ssize_t count, pushed = 0, carries
    cdef int depth = 0, output
    cdef Reducer* reducer
    if first == end:
        for output in range(job.code.outputs):
            reducer = &job.endings[output].terms
            job.code.moves.copy(
                Plane(stacked(job, space, output, 0), reducer.total_size, 1),
                Plane(&reducer.identity[0], 0, 1), columns, reducer.total_size, 1,
            )
    while first < end:
        count = min(job.rows if job.along_rows else LEAF, end - first)
        if job.along_rows:
            form_terms(job, space, start, columns, first, count)
            for output in range(job.code.outputs):
                reducer = &job.endings[output].terms
                reducer.reduce_rows(
                    reducer, stacked(job, space, output, depth), terms_of(job, space, output),
                    columns, count,
                )
        else:
            reduce_leaf_by_columns(job, space, start, columns, first, count, depth)
        first += count
        depth += 1
        # Totals of equal weight merge, as the carries of a binary counter do.
        carries = pushed
        pushed += 1
        while depth > 1 and (carries & 1 or first == end):
            merge_top(job, space, depth, columns)
            depth -= 1
            carries >>= 1


cdef void write_totals(
    Job* job, Workspace* space, int output, char* totals, Py_ssize_t* start, Py_ssize_t columns
) noexcept nogil:
    cdef Operand* operand = job.operands + job.code.inputs + output
    cdef int itemsize = job.code.ports[job.code.inputs + output].itemsize, cast
    cdef Block block = Block(columns, 0)
    cdef char* converted
    for cast in range(MOST_CASTS):
        if job.endings[output].casts[cast]:
            converted = lanes_of(job, space, job.code.outputs) + cast * job.line
            job.endings[output].casts[cast](&block, &totals, &converted)
            totals = converted
    if operand.swapped:
        job.code.moves.swap_bytes(totals, columns, itemsize)
    job.code.moves.copy(
        Plane(corner(operand, start, job.kept), 0, operand.strides[job.kept - 1]),
        Plane(totals, 0, itemsize), 1, columns, itemsize,
    )


cdef void run_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Workspace* space = workspace(job, worker)
    cdef Py_ssize_t start[MAX_RANK + 2]
    cdef Py_ssize_t groups = ceil_divide(job.batch, job.tiles_per_task)
    cdef Py_ssize_t part = task // groups, first_tile = task % groups * job.tiles_per_task
    cdef Py_ssize_t first = part * job.part_terms, tile, columns
    cdef int output
    cdef char* totals
    for tile in range(first_tile, min(first_tile + job.tiles_per_task, job.batch)):
        columns = locate(job, job.first_tile + tile, start)
        reduce_terms(job, space, start, columns, first, min(first + job.part_terms, job.terms))
        for output in range(job.code.outputs):
            totals = stacked(job, space, output, 0)
            if job.parts > 1:
                memcpy(part_total(job, tile, output, part), totals, job.line)
            else:
                write_totals(job, space, output, totals, start, columns)


cdef void join_parts(void* argument, Py_ssize_t tile, int worker) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t start[MAX_RANK + 2]
    cdef Py_ssize_t columns = locate(job, job.first_tile + tile, start), gap, part
    cdef int output
    cdef char* totals
    for output in range(job.code.outputs):
        totals, gap = part_total(job, tile, output, 0), 1
        while gap < job.parts:
            part = 0
            while part + gap < job.parts:
                merge_totals(
                    job, output, totals + part * job.line, totals + (part + gap) * job.line, columns
                )
                part += 2 * gap
            gap *= 2
        write_totals(job, workspace(job, worker), output, totals, start, columns)

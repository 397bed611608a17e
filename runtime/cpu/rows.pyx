"""The row pass: runs several passes in turn on a few rows at a time, while they are in the cache.

Each phase is an element-wise or a reduction pass whose leading axes count the same rows. What one
phase makes for another stays in a buffer of the thread. A row's terms combine in the order that
reductions.pxd gives, so the bits are those of the separate passes.
"""

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from libc.stdlib cimport labs
from libc.string cimport memcpy

from .gathering cimport copy_tile, lies_on_an_output, spare_register
from .loops cimport Block, Moves, Plane
from .passes cimport (
    MAX_RANK, Code, Operand, Pass, Scratch, Workspace, ceil_divide, coalesce, keep_axes,
    lay_out_workspace, operands_size, release, reserve, run_steps, whole_lines, workspace_head,
)
from .primitives cimport CACHE_LINE, prefetch
from .reductions cimport LANES, LEAF, LONGEST_ROW, MOST_CASTS, Ending, ReductionPass, Reducer
from .threads cimport WORK_PER_TASK, fewest_tasks, launch, workers_for
from ..runners cimport Runner, items_of

from . import llvm

cnp.import_array()

cdef enum:
    BLOCK = 16384           # the elements that pass through all the phases together
    TILE_BYTES = 24 << 10   # all of a phase's registers, to stay in the L1 cache
    LONG_ROW = 192          # from here, a tile of one row beats copying operands to make a longer
    TRANSPOSED_ROWS = 16    # a cache line of float32
    WIDEST_ITEM = 8
    COMPILED_TILE = 2048    # short enough to spread the prefetching over a block
    SHORTEST_COMPILED = 8   # a shorter row would leave most of a vector empty
    MOST_PORTS = 64         # of a compiled loop
    IN_MEMORY = -1
    MOST_STREAMS = 8
    PREFETCH_FROM_BYTES = 1 << 20

# Where a port's tensor is: in a buffer, which holds only the rows of one block, or IN_MEMORY.
cdef struct Place:
    Py_ssize_t buffer       # its offset among the thread's buffers
    Py_ssize_t row_bytes

# scalar/llvm_rows.py describes it.
ctypedef void (*row_loop_t)(
    char** ports, Py_ssize_t* row_strides, Py_ssize_t rows, Py_ssize_t width
) noexcept nogil

# A phase as one call runs it. The leading axes count rows, and the others lie within a row.
cdef struct Tiling:
    Code* code
    row_loop_t loop         # NULL unless LLVM has compiled it for these operands
    Ending* endings         # NULL unless it reduces each row
    Operand* operands
    Place* places
    int leading
    int rank
    Py_ssize_t shape[MAX_RANK + 2]
    Py_ssize_t tile[MAX_RANK + 2]
    Py_ssize_t width        # the elements of a row
    Py_ssize_t length       # and of a whole tile
    Py_ssize_t workspace    # its offset in the thread's memory
    Py_ssize_t totals_size  # the bytes for the totals of one output, which follow the registers

# A large array whose rows follow each other in memory.
cdef struct Stream:
    char* data
    Py_ssize_t row_bytes

cdef struct Job:
    Stream streams[MOST_STREAMS]
    int stream_count
    Py_ssize_t tiles_per_block
    Tiling* phases
    int phase_count
    Py_ssize_t rows
    Py_ssize_t block_rows
    Py_ssize_t task_rows
    char* memory
    Py_ssize_t memory_size  # of each thread: its buffers, then a workspace for each phase

# The rows that a thread is at.
cdef struct Cursor:
    char* memory
    Py_ssize_t first_row
    Py_ssize_t start[MAX_RANK + 2]
    Py_ssize_t extents[MAX_RANK + 2]
    int stream_count
    char* ahead[MOST_STREAMS]       # how far each stream's next block has been fetched
    Py_ssize_t lines[MOST_STREAMS]  # and how much of it to fetch with each tile


@cython.final
cdef class Buffer:
    """A tensor that is never in memory as a whole. `model` has its shape, and C order's strides."""

    cdef Py_ssize_t index
    cdef cnp.ndarray model

    def __init__(self, Py_ssize_t index, cnp.ndarray model not None):
        self.index, self.model = index, model


@cython.final
cdef class Phase:
    """A pass over `shape`. Each of its slots has a `Buffer`, or a slot of the row pass.

    `sums` says that it adds up floats.
    """

    cdef Pass sweep
    cdef tuple shape, inputs, outputs
    cdef bint sums
    cdef double work_left   # until its loop over rows is compiled
    cdef uint64_t uniform   # the inputs that this loop takes to have one value for each row
    cdef row_loop_t loop
    cdef object compiled_loop

    def __init__(self, Pass sweep not None, shape, inputs, outputs, bint sums=False):
        self.sweep, self.shape, self.sums = sweep, tuple(shape), sums
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self.work_left = INFINITY
        if sums or not isinstance(sweep, ReductionPass):
            self.work_left = llvm.work_before_compiling(sweep.listing, sums)

    def install(self, loop):
        """Use a compiled loop from the next call on."""
        self.compiled_loop, self.loop = loop, <row_loop_t><size_t>loop.address

    cdef int choose_loop(self, Tiling* phase, double work) except -1:
        """Take the loop over rows if it fits. Otherwise, count the work towards compiling."""
        cdef uint64_t uniform = 0
        cdef bint fits = suits_row_loop(phase, &uniform), at_once = not self.work_left
        if fits and self.work_left < INFINITY:
            self.work_left -= work
            if self.work_left <= 0:
                self.work_left, self.uniform = INFINITY, uniform
                form = llvm.RowForm(uniform, self.sums)
                if at_once:
                    self.install(llvm.compile_now(self.sweep.listing, form))
                else:
                    llvm.compile_later(self.sweep.listing, self.install, form)
        phase.loop = self.loop if fits and uniform == self.uniform else NULL
        if not fits or (self.loop and not phase.loop):
            self.sweep.count_work(work)
        return 0

    cdef Py_ssize_t layout_size(self) noexcept:
        cdef Code* code = &self.sweep.code
        return operands_size(code, len(self.shape)) + (code.inputs + code.outputs) * sizeof(Place)

    cdef int bind(
        self, Tiling* phase, char* layout, PyObject** inputs, PyObject** outputs, Py_ssize_t rows
    ) except -1:
        """Fill in the operands and the axes. A place gets the index of its buffer, for now."""
        cdef Code* code = &self.sweep.code
        cdef Py_ssize_t shape[MAX_RANK]
        cdef int rank = len(self.shape), port, axis
        cdef list read = arrays_in(self.inputs, inputs), written = arrays_in(self.outputs, outputs)
        phase.code, phase.operands, phase.endings = code, <Operand*>layout, NULL
        phase.places = <Place*>(layout + operands_size(code, rank))
        if isinstance(self.sweep, ReductionPass):
            phase.endings = (<ReductionPass>self.sweep).endings
        self.sweep.bind(items_of(read), items_of(written), rank, phase.operands)
        for port in range(code.inputs + code.outputs):
            phase.places[port].buffer = IN_MEMORY
            if not code.ports[port].constant:
                entry = (self.inputs if port < code.inputs else self.outputs)[code.ports[port].slot]
                if type(entry) is Buffer:
                    phase.places[port].buffer = (<Buffer>entry).index
        for axis in range(rank):
            shape[axis] = self.shape[axis]
        merge_axes(phase, rank, shape, rows)
        return 0


cdef list arrays_in(tuple entries, PyObject** slots):
    return [
        (<Buffer>entry).model if type(entry) is Buffer else <object>slots[<Py_ssize_t>entry]
        for entry in entries
    ]


@cython.final
cdef class RowPass(Runner):
    """Runs `phases` on `rows` rows, of which none is empty.

    `row_bytes` has the size of one row of each buffer. A phase must read a buffer row by row.
    """

    cdef tuple phases, row_bytes
    cdef Py_ssize_t rows

    def __init__(self, Py_ssize_t rows, phases, row_bytes):
        self.rows, self.phases, self.row_bytes = rows, tuple(phases), tuple(row_bytes)

    cdef int run(self, PyObject** inputs, PyObject** outputs, bint aliased) except -1:
        cdef Job job
        cdef Scratch layout, spaces
        cdef Py_ssize_t index, size = len(self.row_bytes) * sizeof(Py_ssize_t)
        cdef Phase phase
        job.rows, job.phase_count = self.rows, len(self.phases)
        layout.heap = spaces.heap = NULL
        for phase in self.phases:
            size += sizeof(Tiling) + phase.layout_size()
        job.phases = <Tiling*>reserve(&layout, size)
        cdef char* rest = <char*>(job.phases + job.phase_count)
        try:
            for index in range(job.phase_count):
                phase = self.phases[index]
                phase.bind(job.phases + index, rest, inputs, outputs, self.rows)
                rest += phase.layout_size()
            self.sweep(&job, <Py_ssize_t*>rest, aliased, &spaces)
        finally:
            release(&layout)
            release(&spaces)
        return 0

    cdef int sweep(self, Job* job, Py_ssize_t* offsets, bint aliased, Scratch* spaces) except -1:
        cdef Py_ssize_t widest = 1, tasks = 1, index
        cdef Tiling* phase
        cdef int workers, worker
        cdef double work = 0, share
        for index in range(job.phase_count):
            phase = job.phases + index
            widest = max(widest, phase.width)
            share = <double>job.rows * phase.width * (phase.code.cost + 4)
            (<Phase>self.phases[index]).choose_loop(phase, share)
            work += share
        workers = workers_for(work, (<Phase>self.phases[0]).sweep.threaded)
        if workers > 1:
            tasks = workers * <Py_ssize_t>min(1 + work / (workers * WORK_PER_TASK * 2), 32)
        job.task_rows = ceil_divide(job.rows, max(tasks, fewest_tasks(work)))
        job.block_rows = min(max(BLOCK // widest, 1), job.task_rows)
        job.memory_size = job.stream_count = job.tiles_per_block = 0
        for index in range(len(self.row_bytes)):
            offsets[index] = job.memory_size
            job.memory_size += whole_lines(job.block_rows * <Py_ssize_t>self.row_bytes[index])
        for index in range(job.phase_count):
            phase = job.phases + index
            self.place_buffers(phase, offsets)
            if phase.loop:
                choose_compiled_tile(phase, job.block_rows)
            else:
                choose_tile(phase, job.block_rows)
                choose_access(phase, aliased)
            find_streams(job, phase)
            phase.workspace = job.memory_size
            job.memory_size += workspace_size(phase)
        job.memory = reserve(spaces, workers * job.memory_size)
        for worker in range(workers):
            for index in range(job.phase_count):
                phase = job.phases + index
                lay_out_workspace(
                    phase.code, job.memory + worker * job.memory_size + phase.workspace,
                    register_size(phase),
                )
        return launch(run_task, job, ceil_divide(job.rows, job.task_rows), workers, work)

    cdef int place_buffers(self, Tiling* phase, Py_ssize_t* offsets) except -1:
        cdef Place* place
        cdef int port
        for port in range(phase.code.inputs + phase.code.outputs):
            place = phase.places + port
            if place.buffer != IN_MEMORY:
                place.buffer, place.row_bytes = offsets[place.buffer], self.row_bytes[place.buffer]
        return 0


cdef void merge_axes(Tiling* phase, int rank, Py_ssize_t* shape, Py_ssize_t rows) noexcept nogil:
    """Keep as few leading axes, and as few others, as the operands' strides allow."""
    cdef int order[MAX_RANK + 2]
    cdef int count = phase.code.inputs + phase.code.outputs, axes = 0, axis = 0
    cdef Py_ssize_t counted = 1
    while counted < rows:
        counted *= shape[axis]
        order[axes] = axis
        axes += shape[axis] > 1
        axis += 1
    phase.leading = coalesce(phase.operands, count, shape, order, axes, phase.shape)
    axes, phase.width = 0, 1
    for axis in range(axis, rank):
        phase.width *= shape[axis]
        order[phase.leading + axes] = axis
        axes += shape[axis] > 1
    phase.rank = phase.leading + coalesce(
        phase.operands, count, shape, order + phase.leading, axes, phase.shape + phase.leading
    )
    keep_axes(phase.operands, count, order, phase.rank)


cdef bint suits_row_loop(Tiling* phase, uint64_t* uniform) noexcept nogil:
    """Whether every operand is dense along the last axis, or is an input with one value there."""
    cdef Code* code = phase.code
    cdef int last = phase.rank - 1, port
    cdef Operand* operand
    if phase.shape[last] < SHORTEST_COMPILED or code.inputs + code.outputs > MOST_PORTS:
        return False
    if phase.endings and last > phase.leading:
        return False
    for port in range(code.inputs + (0 if phase.endings else code.outputs)):
        operand = phase.operands + port
        if not operand.plain:
            return False
        if port < code.inputs and not operand.strides[last]:
            uniform[0] |= <uint64_t>1 << port
        elif operand.strides[last] != code.ports[port].itemsize:
            return False
    return True


cdef void choose_compiled_tile(Tiling* phase, Py_ssize_t block_rows) noexcept nogil:
    """A tile is some whole lines of the last axis, and every operand is used where it lies."""
    cdef int last = phase.rank - 1, axis, port
    cdef Py_ssize_t width = phase.shape[last]
    cdef Py_ssize_t lines = min(max(COMPILED_TILE // width, 1), phase.shape[last - 1])
    if last == phase.leading:
        lines = min(lines, block_rows)
    for axis in range(last):
        phase.tile[axis] = 1
    phase.tile[last - 1], phase.tile[last], phase.length = lines, width, lines * width
    phase.totals_size = 0
    if phase.endings:
        phase.totals_size = whole_lines(lines * ceil_divide(width, LEAF) * WIDEST_ITEM)
    for port in range(phase.code.inputs + phase.code.outputs):
        phase.operands[port].direct = phase.operands[port].strides[last] != 0


cdef bint rows_are_dense(Tiling* phase) noexcept nogil:
    """Whether a tile of several rows needs no copy that a tile of one row would not."""
    cdef int port
    cdef Py_ssize_t step
    for port in range(phase.code.inputs + (0 if phase.endings else phase.code.outputs)):
        step = phase.operands[port].strides[phase.leading - 1]
        if step not in (0, phase.width * phase.code.ports[port].itemsize):
            return False
    return True


cdef bint is_transposed(Tiling* phase) noexcept nogil:
    """Whether a cache line of some operand holds one element of each of several rows."""
    cdef Py_ssize_t* strides
    cdef int port
    for port in range(phase.code.inputs + phase.code.outputs):
        strides = phase.operands[port].strides
        if 0 < labs(strides[phase.leading - 1]) < CACHE_LINE <= labs(strides[phase.rank - 1]):
            return True
    return False


cdef void choose_tile(Tiling* phase, Py_ssize_t block_rows) noexcept nogil:
    """A tile is some whole rows, or a part of one."""
    cdef Code* code = phase.code
    cdef Py_ssize_t room = LONGEST_ROW
    cdef int axis
    # A part of a power of two of leaves is a whole subtree of a reduction.
    while code.step_count and room > LEAF and room * code.widest_item * code.registers > TILE_BYTES:
        room //= 2
    if phase.width < 2 * room or (phase.endings and phase.rank > phase.leading + 1):
        room = max(room, phase.width)
    if phase.width >= LONG_ROW and not rows_are_dense(phase):
        room = min(room, phase.width)
    if phase.width <= LONGEST_ROW and is_transposed(phase):
        room = max(room, TRANSPOSED_ROWS * phase.width)
    phase.length = 1
    for axis in range(phase.rank - 1, -1, -1):
        phase.tile[axis] = min(phase.shape[axis], room) if axis >= phase.leading - 1 else 1
        if axis == phase.leading - 1:
            phase.tile[axis] = min(phase.tile[axis], block_rows)
        room = max(room // phase.shape[axis], 1)
        phase.length *= phase.tile[axis]
    phase.totals_size = 0
    if phase.endings:
        room = phase.length if phase.width < LANES else phase.tile[phase.leading - 1]
        phase.totals_size = whole_lines(max(room, ceil_divide(phase.width, LEAF)) * WIDEST_ITEM)


cdef void choose_access(Tiling* phase, bint aliased) noexcept nogil:
    """Decide which operands the loops use where they lie."""
    cdef Code* code = phase.code
    cdef Operand* operand
    cdef int port, axis
    cdef Py_ssize_t dense
    for port in range(code.inputs + code.outputs):
        operand, dense = phase.operands + port, code.ports[port].itemsize
        operand.direct = operand.plain
        operand.uniform = port < code.inputs and operand.plain and not code.ports[port].needs_fill
        for axis in range(phase.rank - 1, -1, -1):
            if phase.tile[axis] > 1:
                operand.direct &= operand.strides[axis] == dense
                operand.uniform &= operand.strides[axis] == 0
            dense *= phase.tile[axis]
        if aliased and port < code.inputs and lies_on_an_output(code, phase.operands, port):
            operand.direct = operand.uniform = False


cdef void find_streams(Job* job, Tiling* phase) noexcept nogil:
    cdef Operand* operand
    cdef Py_ssize_t row_bytes
    cdef int port, known
    job.tiles_per_block += job.block_rows * phase.width // phase.length
    for port in range(phase.code.inputs + phase.code.outputs):
        operand, row_bytes = phase.operands + port, phase.width * phase.code.ports[port].itemsize
        if (
            phase.places[port].buffer != IN_MEMORY or not operand.direct or phase.leading > 1
            or operand.strides[0] != row_bytes or job.rows * row_bytes < PREFETCH_FROM_BYTES
        ):
            continue
        known = 0
        while known < job.stream_count and job.streams[known].data != operand.data:
            known += 1
        if known == job.stream_count < MOST_STREAMS:
            job.streams[known] = Stream(operand.data, row_bytes)
            job.stream_count += 1


cdef inline Py_ssize_t register_size(Tiling* phase) noexcept nogil:
    return 0 if phase.loop else whole_lines(phase.length * phase.code.widest_item)


cdef Py_ssize_t workspace_size(Tiling* phase) noexcept nogil:
    """The registers and a spare one, then the totals of each output, and room to convert them."""
    cdef Code* code = phase.code
    return (
        workspace_head(code) + (code.registers + 1) * register_size(phase)
        + (code.outputs + MOST_CASTS) * phase.totals_size
    )


cdef inline char* totals_of(Tiling* phase, Workspace* space, int output) noexcept nogil:
    return spare_register(phase.code, space) + space.buffer_size + output * phase.totals_size


cdef void run_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t end = min((task + 1) * job.task_rows, job.rows)
    cdef int index
    cdef Cursor at
    at.memory, at.first_row = job.memory + worker * job.memory_size, task * job.task_rows
    while at.first_row < end:
        look_ahead(job, &at, end)
        for index in range(job.phase_count):
            run_phase(job.phases + index, &at, min(at.first_row + job.block_rows, end))
        at.first_row += job.block_rows


cdef inline void look_ahead(Job* job, Cursor* at, Py_ssize_t end) noexcept nogil:
    """Only a block's first and last phases touch memory, so the next is fetched during all."""
    cdef Py_ssize_t first = at.first_row + job.block_rows, size
    cdef int index
    at.stream_count = job.stream_count if first + job.block_rows <= end else 0
    for index in range(at.stream_count):
        size = job.block_rows * job.streams[index].row_bytes
        at.ahead[index] = job.streams[index].data + first * job.streams[index].row_bytes
        at.lines[index] = ceil_divide(size, job.tiles_per_block * CACHE_LINE)


cdef inline void fetch_ahead(Cursor* at) noexcept nogil:
    cdef Py_ssize_t line
    cdef int index
    for index in range(at.stream_count):
        for line in range(at.lines[index]):
            prefetch(at.ahead[index] + line * CACHE_LINE)
        at.ahead[index] += at.lines[index] * CACHE_LINE


cdef void run_phase(Tiling* phase, Cursor* at, Py_ssize_t end) noexcept nogil:
    """Run the tiles of the block's rows, up to the row `end`."""
    cdef Workspace* space = <Workspace*>(at.memory + phase.workspace)
    cdef Py_ssize_t row = at.first_row, rest = row, rows, length
    cdef int last = phase.leading - 1, axis, port
    for port in range(phase.code.inputs):
        if phase.places[port].buffer != IN_MEMORY:
            space.gathered_from[port] = NULL  # the same address now holds other rows
    for axis in range(phase.rank - 1, -1, -1):
        at.start[axis], at.extents[axis] = 0, 1
        if axis <= last:
            at.start[axis] = rest % phase.shape[axis] if axis else rest
            rest = rest // phase.shape[axis] if axis else 0
    while row < end:
        length = rows = min(phase.tile[last], phase.shape[last] - at.start[last], end - row)
        at.extents[last] = rows
        for axis in range(phase.leading, phase.rank):
            at.extents[axis] = min(phase.tile[axis], phase.shape[axis] - at.start[axis])
            length *= at.extents[axis]
        fetch_ahead(at)
        if phase.loop:
            run_compiled_tile(phase, space, at)
        else:
            run_tile(phase, space, at, length)
        for axis in range(phase.rank - 1, -1, -1):
            row += rows if axis == last else 0
            at.start[axis] += at.extents[axis]
            if at.start[axis] < phase.shape[axis]:
                break
            at.start[axis] = 0


cdef inline char* corner_of(Tiling* phase, int port, Cursor* at, int axes) noexcept nogil:
    cdef Place* place = phase.places + port
    cdef Py_ssize_t offset = 0
    cdef int axis
    for axis in range(axes):
        offset += at.start[axis] * phase.operands[port].strides[axis]
    if place.buffer == IN_MEMORY:
        return phase.operands[port].data + offset
    return at.memory + (place.buffer + offset - at.first_row * place.row_bytes)


cdef inline void run_tile(
    Tiling* phase, Workspace* space, Cursor* at, Py_ssize_t length
) noexcept nogil:
    cdef Code* code = phase.code
    cdef Operand* operand
    cdef char* data
    cdef int port
    for port in range(code.inputs):
        operand, data = phase.operands + port, corner_of(phase, port, at, phase.rank)
        if operand.direct or operand.uniform:
            space.registers[port] = data
        elif space.gathered_from[port] != data:
            copy_tile(code, operand, port, phase.rank, at.extents, data, space.registers[port])
            if operand.swapped:
                code.moves.swap_bytes(space.registers[port], length, code.ports[port].itemsize)
            # A broadcast tile is often needed again, and a shorter one is a whole one's start.
            space.gathered_from[port] = data if length == phase.length else NULL
    if phase.endings:
        run_steps(code, phase.operands, space, length)
        reduce_tile(phase, space, at, length)
        return
    for port in range(code.inputs, code.inputs + code.outputs):
        if phase.operands[port].direct and code.ports[port].source_register == port:
            space.registers[port] = corner_of(phase, port, at, phase.rank)
    run_steps(code, phase.operands, space, length)
    for port in range(code.inputs, code.inputs + code.outputs):
        if not phase.operands[port].direct or code.ports[port].source_register != port:
            write_tile(phase, space, port, at, length)


cdef void run_compiled_tile(Tiling* phase, Workspace* space, Cursor* at) noexcept nogil:
    cdef Py_ssize_t strides[MOST_PORTS]
    cdef Py_ssize_t lines = at.extents[phase.rank - 2], width = at.extents[phase.rank - 1]
    cdef int inputs = phase.code.inputs, port, output
    for port in range(inputs + phase.code.outputs):
        strides[port] = phase.operands[port].strides[phase.rank - 2]
        if phase.endings and port >= inputs:
            space.registers[port] = totals_of(phase, space, port - inputs)
        else:
            space.registers[port] = corner_of(phase, port, at, phase.rank)
    phase.loop(space.registers, strides, lines, width)
    for output in range(phase.code.outputs if phase.endings else 0):
        join_parts(
            &phase.endings[output].totals, totals_of(phase, space, output),
            ceil_divide(width, LEAF), lines,
        )
        write_totals(phase, space, output, at, lines)


cdef void write_tile(
    Tiling* phase, Workspace* space, int port, Cursor* at, Py_ssize_t length
) noexcept nogil:
    cdef Moves* moves = phase.code.moves
    cdef int itemsize = phase.code.ports[port].itemsize
    cdef char* block = space.registers[phase.code.ports[port].source_register]
    cdef char* data = corner_of(phase, port, at, phase.rank)
    if phase.operands[port].direct:
        moves.copy_bytes(data, block, length * itemsize)
        return
    if phase.operands[port].swapped:  # the block may be an input's memory, or another output's
        moves.copy_bytes(spare_register(phase.code, space), block, length * itemsize)
        block = spare_register(phase.code, space)
        moves.swap_bytes(block, length, itemsize)
    copy_tile(phase.code, phase.operands + port, port, phase.rank, at.extents, data, block)


cdef void reduce_tile(
    Tiling* phase, Workspace* space, Cursor* at, Py_ssize_t length
) noexcept nogil:
    cdef Py_ssize_t rows = at.extents[phase.leading - 1], done = at.start[phase.rank - 1]
    cdef Py_ssize_t part = min(phase.length, LONGEST_ROW)
    cdef bint whole_rows = length == rows * phase.width
    cdef Ending* ending
    cdef char* terms
    cdef char* totals
    cdef int output
    for output in range(phase.code.outputs):
        ending, totals = phase.endings + output, totals_of(phase, space, output)
        terms = space.registers[phase.code.ports[phase.code.inputs + output].source_register]
        if phase.width < LANES:
            reduce_short_rows(phase, ending, totals, terms, rows, spare_register(phase.code, space))
        elif whole_rows and phase.width <= LONGEST_ROW:
            ending.terms.reduce_rows(&ending.terms, totals, terms, rows, phase.width)
        else:
            reduce_parts(
                &ending.terms, totals + done // part * ending.terms.total_size, terms, length, part
            )
            if done + length < phase.width:
                continue
            join_parts(&ending.totals, totals, ceil_divide(phase.width, part), 1)
        write_totals(phase, space, output, at, rows)


cdef void reduce_short_rows(
    Tiling* phase, Ending* ending, char* totals, char* terms, Py_ssize_t rows, char* columns
) noexcept nogil:
    """Each term has a lane of its own. As columns, the lanes of all rows fold together."""
    cdef Py_ssize_t lanes = phase.width, half = LANES // 2, size = ending.terms.term_size
    phase.code.moves.copy(
        Plane(columns, rows * size, size), Plane(terms, size, lanes * size), lanes, rows, size
    )
    ending.terms.combine_rows(&ending.terms, totals, columns, lanes * rows, 1, 0, True)
    size = rows * ending.terms.total_size
    while half:
        if lanes > half:
            ending.totals.combine_rows(
                &ending.totals, totals, totals + half * size, (lanes - half) * rows, 1, 0, False
            )
            lanes = half
        half //= 2


cdef void reduce_parts(
    Reducer* reducer, char* totals, char* terms, Py_ssize_t length, Py_ssize_t part
) noexcept nogil:
    """A total for each `part` terms of one row, and one for the rest."""
    cdef Py_ssize_t count = length // part
    if count:
        reducer.reduce_rows(reducer, totals, terms, count, part)
    if length % part:
        totals += count * reducer.total_size
        terms += count * part * reducer.term_size
        reducer.reduce_rows(reducer, totals, terms, 1, length % part)


cdef void join_parts(
    Reducer* reducer, char* totals, Py_ssize_t count, Py_ssize_t rows
) noexcept nogil:
    """Combine parts pairwise, into the first. Each part has a total for each row."""
    cdef Py_ssize_t gap = 1, part, size = rows * reducer.total_size
    while gap < count:
        part = 0
        while part + gap < count:
            reducer.combine_rows(
                reducer, totals + part * size, totals + (part + gap) * size, rows, 1, 0, False
            )
            part += 2 * gap
        gap *= 2


cdef void write_totals(
    Tiling* phase, Workspace* space, int output, Cursor* at, Py_ssize_t rows
) noexcept nogil:
    cdef int port = phase.code.inputs + output, itemsize = phase.code.ports[port].itemsize, cast
    cdef Operand* operand = phase.operands + port
    cdef Block block = Block(rows, 0)
    cdef char* totals = totals_of(phase, space, output)
    cdef char* converted
    for cast in range(MOST_CASTS):
        if phase.endings[output].casts[cast]:
            converted = totals_of(phase, space, phase.code.outputs + cast)
            phase.endings[output].casts[cast](&block, &totals, &converted)
            totals = converted
    if operand.swapped:
        phase.code.moves.swap_bytes(totals, rows, itemsize)
    cdef Plane target = Plane(
        corner_of(phase, port, at, phase.leading), 0, operand.strides[phase.leading - 1]
    )
    if target.column_stride == itemsize:
        memcpy(target.data, totals, rows * itemsize)
    else:
        phase.code.moves.copy(target, Plane(totals, 0, itemsize), 1, rows, itemsize)

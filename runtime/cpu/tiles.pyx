"""The element-wise pass: cuts arrays of any layout into tiles that the loops see as blocks."""

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t
from libc.stdlib cimport labs
from libc.string cimport memcpy

from .gathering cimport copy_tile, lies_on_an_output, spare_register
from .loops cimport Block
from .passes cimport (
    MAX_RANK, MOST_BUFFER_BYTES, STACK_BYTES, Code, Operand, Pass, Port, Scratch, Step, Workspace,
    array_of, ceil_divide, coalesce, corner, element_count, keep_axes, lay_out_workspace,
    operands_size, release, reserve, run_steps, sort_by_stride, whole_lines, workspace_head,
)
from .primitives cimport CACHE_LINE, enter_default_mode, restore_mode, stream_fence
from .threads cimport WORK_PER_TASK, WORK_WORTH_THREADS, fewest_tasks, launch, workers_for

cnp.import_array()

cdef enum:
    BLOCK_BYTES = 24 << 10          # all of a tile's registers, to stay in the L1 cache
    SHORTEST_BLOCK_BYTES = 2048     # below this, calling the loops costs more than cache misses
    FEW_STEPS = 2
    LONG_RUN_BYTES = 16 << 10
    TINY_TILE = 16                  # arrays of so few elements are always one tile
    SMALL_TILE = 256                # and so are these, unless there are very many registers
    MANY_REGISTERS = 1024
    TILE_UNIT = 64                  # a tile's budget is a multiple of this, for whole vectors
    LONG_ROW = 256
    REPEATED_TILE = 1024            # a tile of equal rows is computed once, then only copied
    CROSSING_TILE = 16384
    GATHER_COST = 12                # the work of copying one element to or from a block
    MANY_OUTPUTS = 16               # past this, copying each input is cheaper than comparing
    SMALL_PORTS = 128
    STREAM_FROM_BYTES = 96 << 20    # outputs that no cache will hold are written past it

cdef struct Job:
    Code* code
    Operand* operands
    int rank
    Py_ssize_t shape[MAX_RANK]
    Py_ssize_t tile[MAX_RANK]
    Py_ssize_t tiles
    Py_ssize_t tiles_per_task
    bint streams
    bint repeats    # every row has the same inputs, so results wait in buffers for the next one
    char* workspaces
    Py_ssize_t workspace_size


@cython.final
cdef class TilePass(Pass):
    """A pass whose outputs all have the full size; inputs broadcast to them."""

    cdef bint is_one_loop  # straight from the inputs to the outputs

    def __init__(self, listing):
        super().__init__(listing)
        self.shape_free = not any([port.missing_axes for port in listing.inputs])
        self.keeps_order = self.broadcasts = self.shape_free
        ports = self.code.inputs + self.code.outputs
        self.is_one_loop = (
            len(listing.steps) == 1
            and {*listing.steps[0].inputs, *listing.steps[0].outputs} == set(range(ports))
            and self.code.widest_step <= SMALL_PORTS
            and not self.code.compiled
        )

    cdef int run(self, PyObject** inputs, PyObject** outputs, bint aliased) except -1:
        if self.is_one_loop and not aliased and call_one_loop(&self.code, inputs, outputs):
            return 0
        return self.run_blocks(inputs, outputs, aliased)

    cdef int run_blocks(self, PyObject** inputs, PyObject** outputs, bint aliased) except -1:
        cdef Job job
        cdef Scratch layout, spaces
        cdef Code* code = &self.code
        cdef PyObject* full = outputs[code.ports[code.inputs].slot]
        cdef int index, rank
        if run_as_one_block(code, inputs, outputs, aliased):
            return self.count_work(<double>element_count(full) * code.cost)
        # Outputs of one size may still differ in their leading ones.
        for index in range(code.inputs + 1, code.inputs + code.outputs):
            if rank_of(outputs[code.ports[index].slot]) > rank_of(full):
                full = outputs[code.ports[index].slot]
        rank = rank_of(full)
        job.code = code
        layout.heap = spaces.heap = NULL
        job.operands = <Operand*>reserve(&layout, operands_size(code, rank))
        self.bind(inputs, outputs, rank, job.operands)
        try:
            if order_axes(&job, rank, <Py_ssize_t*>cnp.PyArray_DIMS(<cnp.ndarray>full)):
                self.sweep(&job, aliased, &spaces)
        finally:
            release(&layout)
            release(&spaces)
        return 0

    cdef int sweep(self, Job* job, bint aliased, Scratch* spaces) except -1:
        cdef Code* code = job.code
        cdef Py_ssize_t elements = 1, length = 1, buffer_size, tasks
        cdef int axis, worker, workers
        cdef double work
        for axis in range(job.rank):
            elements *= job.shape[axis]
        choose_tile(job, elements)
        job.tiles = 1
        for axis in range(job.rank):
            length *= job.tile[axis]
            job.tiles *= ceil_divide(job.shape[axis], job.tile[axis])
        work = <double>elements * (code.cost + choose_access(job, elements, aliased))
        self.count_work(work)
        workers = workers_for(work, self.threaded)
        tasks = 1
        if workers > 1:
            tasks = workers * <Py_ssize_t>min(1 + work / (workers * WORK_PER_TASK * 2), 32)
        job.tiles_per_task = ceil_divide(job.tiles, max(tasks, fewest_tasks(work)))
        buffer_size = whole_lines(length * code.widest_item)
        job.workspace_size = workspace_head(code) + (code.registers + 1) * buffer_size
        job.workspaces = reserve(spaces, workers * job.workspace_size)
        for worker in range(workers):
            lay_out_workspace(code, job.workspaces + worker * job.workspace_size, buffer_size)
        launch(run_task, job, ceil_divide(job.tiles, job.tiles_per_task), workers, work)
        if job.streams:
            stream_fence()
        return 0


cdef inline int rank_of(PyObject* array) noexcept:
    return cnp.PyArray_NDIM(<cnp.ndarray>array)


cdef inline bint is_one_block(Code* code, Py_ssize_t length) noexcept:
    return 0 < length * code.widest_item <= BLOCK_BYTES and length * code.cost < WORK_WORTH_THREADS


cdef inline bint call_one_loop(Code* code, PyObject** inputs, PyObject** outputs) except -1:
    """Small, dense arrays of one size need no workspace. False if these are not such."""
    cdef char* arguments[SMALL_PORTS]
    cdef Step* step = code.steps
    cdef PyObject* array = outputs[code.ports[code.inputs].slot]
    cdef Block block = Block(element_count(array), 0)
    cdef int index
    cdef uint64_t mode
    if not is_one_block(code, block.length):
        return False
    for index in range(step.inputs + step.outputs):
        array = array_of(code, step.registers[index], inputs, outputs)
        if element_count(array) != block.length or not cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>array):
            return False
        arguments[index] = <char*>cnp.PyArray_DATA(<cnp.ndarray>array)
    mode = enter_default_mode()
    step.function(&block, arguments, arguments + step.inputs)
    restore_mode(mode)
    return True


cdef inline bint run_as_one_block(
    Code* code, PyObject** inputs, PyObject** outputs, bint aliased
) except -1:
    """Small, dense arrays are one block as they lie. False if these are not such."""
    cdef Operand operands[SMALL_PORTS]
    cdef Scratch scratch
    cdef Workspace* space
    cdef PyObject* array = outputs[code.ports[code.inputs].slot]
    cdef Py_ssize_t length = element_count(array), size
    cdef Py_ssize_t buffer_size = whole_lines(length * code.widest_item)
    cdef int index, ports = code.inputs + code.outputs
    cdef uint64_t mode
    cdef char* data
    if not is_one_block(code, length):
        return False
    if code.registers == ports and not aliased:
        buffer_size = 0
    size = workspace_head(code) + code.registers * buffer_size
    if size + CACHE_LINE > STACK_BYTES or ports > SMALL_PORTS:
        return False
    space = lay_out_workspace(code, reserve(&scratch, size), buffer_size)
    for index in range(ports):
        array = array_of(code, index, inputs, outputs)
        size = element_count(array)
        operands[index].uniform = size != length
        if (
            not cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>array)
            or (size != length and (size != 1 or code.ports[index].needs_fill))
        ):
            return False
        data = <char*>cnp.PyArray_DATA(<cnp.ndarray>array)
        if aliased and index < code.inputs:
            code.moves.copy_bytes(space.registers[index], data, size * code.ports[index].itemsize)
        else:
            space.registers[index] = data
    mode = enter_default_mode()
    run_steps(code, operands, space, length)
    restore_mode(mode)
    for index in range(code.inputs, ports):
        if code.ports[index].source_register != index:
            code.moves.copy_bytes(
                space.registers[index], space.registers[code.ports[index].source_register],
                length * code.ports[index].itemsize,
            )
    return True


cdef bint order_axes(Job* job, int rank, Py_ssize_t* shape) noexcept nogil:
    """Follow the first output's memory, in as few axes as possible. False if it is empty."""
    cdef int order[MAX_RANK]
    cdef int axes = 0, axis, count = job.code.inputs + job.code.outputs
    if rank == 1:
        job.rank, job.shape[0] = 1, shape[0]
        return shape[0] != 0
    for axis in range(rank):
        if shape[axis] == 0:
            return False
        if shape[axis] > 1:
            order[axes] = axis
            axes += 1
    sort_by_stride(order, axes, job.operands[job.code.inputs].strides)
    job.rank = coalesce(job.operands, count, shape, order, axes, job.shape)
    keep_axes(job.operands, count, order, job.rank)
    return True


cdef int crossing_axis(Job* job, Py_ssize_t* stride) noexcept nogil:
    """The axis along which a transposed operand lies in memory, and its stride there; or -1."""
    cdef int last = job.rank - 1, index, axis
    cdef Py_ssize_t* strides
    for index in range(job.code.inputs + job.code.outputs):
        strides = job.operands[index].strides
        if labs(strides[last]) >= CACHE_LINE:
            for axis in range(last - 1, -1, -1):
                if 0 < labs(strides[axis]) < CACHE_LINE:
                    stride[0] = labs(strides[axis])
                    return axis
    return -1


cdef Py_ssize_t block_length(Job* job) noexcept nogil:
    """Many steps want all registers in the L1 cache; a few, or gathering, want long runs."""
    cdef Code* code = job.code
    cdef int index, live = code.registers, last = job.rank - 1
    cdef bint few, gathers = False
    for index in range(code.inputs + code.outputs):
        gathers |= job.operands[index].strides[last] not in (0, code.ports[index].itemsize)
    few = code.step_count <= FEW_STEPS and code.registers == code.inputs + code.outputs
    if few or gathers or code.compiled:
        return LONG_RUN_BYTES // (2 if gathers else 1) // code.widest_item
    for index in range(code.inputs):
        live -= not job.operands[index].strides[last] and not code.ports[index].needs_fill
    return max(BLOCK_BYTES // live, SHORTEST_BLOCK_BYTES) // code.widest_item


cdef bint rows_are_apart(Job* job) noexcept nogil:
    """Whether a tile of several rows would copy an operand that one row could use in place."""
    cdef int last = job.rank - 1, index
    cdef Py_ssize_t* strides
    for index in range(job.code.inputs + job.code.outputs if last else 0):
        strides = job.operands[index].strides
        if not strides[last] and job.code.ports[index].needs_fill:
            continue
        if strides[last - 1] not in (0, strides[last] * job.shape[last]):
            return True
    return False


cdef bint rows_repeat(Job* job) noexcept nogil:
    """Whether every row has the same inputs, and is short enough to be computed only once."""
    cdef int last = job.rank - 1, index
    if not last or job.shape[last] > CROSSING_TILE or not job.code.step_count:
        return False
    for index in range(job.code.inputs):
        if job.operands[index].strides[last - 1]:
            return False
    return True


cdef inline Py_ssize_t whole_units(Py_ssize_t elements) noexcept nogil:
    return (elements + TILE_UNIT - 1) // TILE_UNIT * TILE_UNIT


cdef void choose_tile(Job* job, Py_ssize_t elements) noexcept nogil:
    """Set the tile's extents, from a budget of elements that suits the cache and the layout."""
    cdef int axis, crossing
    cdef Py_ssize_t row = job.shape[job.rank - 1], budget, most, across = 1, stride = 0
    if elements <= TINY_TILE or (elements <= SMALL_TILE and job.code.registers <= MANY_REGISTERS):
        job.repeats = False
        for axis in range(job.rank):
            job.tile[axis] = job.shape[axis]
        return
    budget = block_length(job)
    job.repeats = rows_repeat(job)
    if job.repeats:
        budget = max(min(budget, REPEATED_TILE), whole_units(row))
    crossing = crossing_axis(job, &stride) if job.rank > 1 else -1
    if crossing >= 0:
        # Whole rows let the other operands stay where they lie; a line's worth of them is enough.
        across = CACHE_LINE // stride
        budget = max(budget, whole_units(across * row))
        if budget > 2 * CROSSING_TILE:
            across, budget = 4 * across, CROSSING_TILE
        across = min(across, job.shape[crossing])
    most = max(MOST_BUFFER_BYTES // (job.code.registers * job.code.widest_item), TILE_UNIT)
    spend_on_axes(job, min(budget, most) // TILE_UNIT * TILE_UNIT, crossing, across)


cdef void spend_on_axes(
    Job* job, Py_ssize_t budget, int crossing, Py_ssize_t across
) noexcept nogil:
    """Fill the tile from the last axis back, but keep an extent of `across` for axis `crossing`."""
    cdef int last = job.rank - 1, axis
    cdef Py_ssize_t room = max(budget // across, 1)
    for axis in range(last, -1, -1):
        if axis == crossing:
            room *= across
        job.tile[axis] = min(job.shape[axis], room)
        room = max(room // job.shape[axis], 1)
        if axis == last and crossing < 0 and job.shape[last] >= LONG_ROW and rows_are_apart(job):
            room = 1


cdef int choose_access(Job* job, Py_ssize_t elements, bint aliased) noexcept nogil:
    """Decide which operands the loops use where they lie. Returns the work of copying the rest."""
    cdef Code* code = job.code
    cdef Operand* operand
    cdef Port* port
    cdef int index, axis, work = 0
    cdef Py_ssize_t dense, written = 0
    cdef bint whole_so_far
    for index in range(code.inputs + code.outputs):
        operand, port = job.operands + index, code.ports + index
        operand.direct = operand.plain
        operand.uniform = index < code.inputs and operand.plain and not port.needs_fill
        dense, whole_so_far = port.itemsize, True
        for axis in range(job.rank - 1, -1, -1):
            if job.tile[axis] > 1:
                operand.direct &= whole_so_far and operand.strides[axis] == dense
                operand.uniform &= operand.strides[axis] == 0
            whole_so_far &= job.tile[axis] == job.shape[axis]
            dense *= job.tile[axis]
        if aliased and index < code.inputs and (
            code.outputs > MANY_OUTPUTS or lies_on_an_output(code, job.operands, index)
        ):
            operand.direct = operand.uniform = False
        if operand.direct:
            written += port.itemsize if index >= code.inputs else 0
        elif not operand.uniform:
            work += GATHER_COST
    job.streams = <double>written * elements >= STREAM_FROM_BYTES and not aliased
    return work


cdef void run_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Workspace* space = <Workspace*>(job.workspaces + worker * job.workspace_size)
    cdef Py_ssize_t start[MAX_RANK]
    cdef Py_ssize_t extents[MAX_RANK]
    cdef Py_ssize_t first = task * job.tiles_per_task, rest = first, count, length, _
    cdef int axis, index
    cdef uint64_t cut_axes
    for axis in range(job.rank - 1, -1, -1):
        start[axis] = 0
        if rest:
            count = ceil_divide(job.shape[axis], job.tile[axis])
            start[axis] = rest % count * job.tile[axis]
            rest //= count
    for _ in range(min(job.tiles_per_task, job.tiles - first)):
        length, cut_axes = 1, 0
        for axis in range(job.rank):
            extents[axis] = min(job.tile[axis], job.shape[axis] - start[axis])
            cut_axes |= <uint64_t>(extents[axis] < job.tile[axis]) << axis
            length *= extents[axis]
        if cut_axes != space.cut_axes:
            space.cut_axes = cut_axes
            for index in range(job.code.inputs):
                space.gathered_from[index] = NULL
        run_tile(job, space, start, extents, length)
        for axis in range(job.rank - 1, -1, -1):
            start[axis] += job.tile[axis]
            if start[axis] < job.shape[axis]:
                break
            start[axis] = 0


cdef inline void run_tile(
    Job* job, Workspace* space, Py_ssize_t* start, Py_ssize_t* extents, Py_ssize_t length
) noexcept nogil:
    cdef Code* code = job.code
    cdef Operand* operand
    cdef Port* port
    cdef char* data
    cdef char* block
    cdef int index
    cdef bint stale = not job.repeats, in_buffers = job.streams or job.repeats
    for index in range(code.inputs):
        operand = job.operands + index
        data = corner(operand, start, job.rank)
        if space.gathered_from[index] == data:
            continue  # a broadcast tile is often there already
        space.gathered_from[index], stale = data, True
        if operand.direct or operand.uniform:
            space.registers[index] = data
        else:
            copy_tile(code, operand, index, job.rank, extents, data, space.registers[index])
            if operand.swapped:
                code.moves.swap_bytes(space.registers[index], length, code.ports[index].itemsize)
    for index in range(code.inputs, code.inputs + code.outputs):
        operand, port = job.operands + index, code.ports + index
        if operand.direct and not in_buffers and port.source_register == index:
            space.registers[index] = corner(operand, start, job.rank)
    if stale:
        run_steps(code, job.operands, space, length)
    for index in range(code.inputs, code.inputs + code.outputs):
        operand, port = job.operands + index, code.ports + index
        if operand.direct and not in_buffers and port.source_register == index:
            continue
        data, block = corner(operand, start, job.rank), space.registers[port.source_register]
        if operand.direct and job.streams:
            code.moves.stream(data, block, length * port.itemsize)
        elif operand.direct:
            code.moves.copy_bytes(data, block, length * port.itemsize)
        elif operand.swapped:
            # The block may be an input's memory, or go to another output too.
            block = <char*>memcpy(spare_register(code, space), block, length * port.itemsize)
            code.moves.swap_bytes(block, length, port.itemsize)
            copy_tile(code, operand, index, job.rank, extents, data, block)
        else:
            copy_tile(code, operand, index, job.rank, extents, data, block)

"""Sums of products over any strided axes: y = a @ b + bias, where each index may be several axes.

A matrix product is the plain case. In a convolution, an axis of the image has two roles at once.
"""

from weakref import WeakValueDictionary

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free
from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.ref cimport PyObject

from ...runtime.cpu.buffers cimport new_array
from ...runtime.cpu.passes cimport Operand as Port, Pass, ceil_divide, whole_lines, zeros
from ...runtime.cpu.threads cimport WORK_PER_TASK, fewest_tasks, launch, workers_for
from ...runtime.runners cimport Runner
from .blocks cimport (
    BFLOAT16, BOOL, BRANCH, FLOAT, FLOAT16, SIGNED, UNSIGNED, Encoding, Kind, Panels, Routines,
)
from .epilogues cimport LONGEST_RUN
from .schedule cimport (
    A, B, BIAS, MOST_OPERANDS, OTHERS, Y, Problem, Schedule, cut_blocks, orient,
)
from .tasks cimport finish_block, kept_batch_size, kept_panels, sum_batches, sum_block
from .walks cimport (
    BATCH, COLUMNS, DEPTH, MOST_AXES, ROLES, ROWS, Operand, Walk, add_inner_axis, start_walk,
)
from .workspaces cimport (
    A_CONSTANT, THE_SUMS, UNCUT, Block, Epilogue, Job, Workspace, gather, lay_out, next_part,
)

import numpy as np

from ...registry.dtypes import ITEMSIZE

cnp.import_array()

cdef enum:
    STACK_BYTES = 32 << 10
    WORK_PER_CYCLE = 12
    TASKS_PER_WORKER = 4
    BRANCH_BYTES_PER_WORKER = 1 << 20
    MOST_BRANCHES_PER_WORKER = 256

cdef struct Axis:
    int role
    Py_ssize_t size
    int axes[MOST_OPERANDS]          # in each operand, or -1
    Py_ssize_t steps[MOST_OPERANDS]

# Sums of more than a branch go in rounds: each takes some branches of some blocks.
cdef struct Round:
    Job* job
    Py_ssize_t first_block
    Py_ssize_t blocks
    Py_ssize_t first_branch
    Py_ssize_t branches
    char* sums                       # a running total for each block, then one for each task
    Py_ssize_t block_size

MOST_OTHERS = MOST_OPERANDS - OTHERS
"""How many arrays an epilogue may read and write, beside the sums and its first output."""

cdef cnp.dtype BYTE = np.dtype(np.uint8)
cdef dict ROLE_NUMBERS = {"batch": BATCH, "rows": ROWS, "columns": COLUMNS, "depth": DEPTH}
cdef dict KINDS = {
    "float16": FLOAT16, "bfloat16": BFLOAT16, "float": FLOAT, "int": SIGNED, "uint": UNSIGNED,
    "bool": BOOL,
}

# The plans of a program share one packed copy of each constant.
cdef object kept_constants = WeakValueDictionary()


def working_type(dtype):
    """The type of the sums for a result of this type. A count of true terms cannot wrap to 0."""
    if dtype == "float64":
        return dtype
    return "uint64" if "int" in dtype else "float32"


@cython.final
cdef class Packed:
    """A constant in panels. It keeps the original, so that no other array takes its address."""

    cdef object __weakref__
    cdef object original
    cdef cnp.ndarray memory


@cython.final
cdef class Finisher:
    """Owns an `Epilogue`. Slot 0 of its listing has the sums."""

    cdef Epilogue epilogue
    cdef Pass sweep
    cdef list constants
    cdef int other_inputs

    def __init__(self, listing, int other_inputs):
        cdef Epilogue* epilogue = &self.epilogue
        cdef int index, count = len(listing.inputs) + len(listing.outputs)
        self.sweep, self.constants, self.other_inputs = Pass(listing), [], other_inputs
        epilogue.code = &self.sweep.code
        epilogue.ports = <Port*>zeros(count, sizeof(Port))
        epilogue.operands = <int*>zeros(count, sizeof(int))
        epilogue.constants = <char**>zeros(count, sizeof(char*))
        for index, port in enumerate(listing.inputs):
            epilogue.operands[index] = OTHERS + port.slot - 1 if port.slot else THE_SUMS
            if port.constant is not None:
                copies = np.full(LONGEST_RUN, port.constant)
                self.constants.append(copies)
                epilogue.operands[index] = A_CONSTANT
                epilogue.constants[index] = <char*>cnp.PyArray_DATA(copies)
                epilogue.ports[index].uniform = not epilogue.code.ports[index].needs_fill
        for index, port in enumerate(listing.outputs, len(listing.inputs)):
            epilogue.operands[index] = OTHERS + other_inputs + port.slot - 1 if port.slot else Y

    def __dealloc__(self):
        PyMem_Free(self.epilogue.ports)
        PyMem_Free(self.epilogue.operands)
        PyMem_Free(self.epilogue.constants)


@cython.final
cdef class Contraction(Runner):
    """Runs on the inputs (a, b, bias) and the output y, each followed by those of an epilogue.

    Args:
        axes: `(role, size, places)` for each axis, the outermost first. A role is "batch", "rows"
            (b lacks it), "columns" (a lacks it) or "depth" (it is summed over). `places` has, for
            each of a, b, y, bias and the epilogue's other inputs and outputs, None or
            `(the array's axis, the step along it)`.
        dtypes: Those of a, b, y and bias, which may be None.
        target: Where to run.
        constants: A mask of the inputs whose values are the same in every run.
        lanes: Whether a has the columns too. Then they are one dense axis of it, and it has the
            working type, which is a float.
        epilogue: Its tensors all have the type of y, which is the working type.
    """

    cdef Routines* routines
    cdef Axis* axes
    cdef int axis_count, operand_count, constants
    cdef Py_ssize_t sizes[ROLES]
    cdef Encoding encodings[MOST_OPERANDS]
    cdef bint threaded, lanes, has_bias, kept_transposed
    cdef Packed kept
    cdef Finisher finisher

    def __init__(self, axes, dtypes, target, int constants=0, bint lanes=False, epilogue=None):
        working = working_type(dtypes[Y])
        capsule = target.load(f"{__package__}.product_loops").ROUTINES[working]
        self.routines = <Routines*>PyCapsule_GetPointer(capsule, NULL)
        self.threaded, self.constants, self.lanes = target.threaded, constants, lanes
        self.has_bias = dtypes[BIAS] is not None
        self.operand_count = BIAS + self.has_bias
        if epilogue:
            self.finisher = Finisher(epilogue.listing, len(epilogue.inputs))
            self.operand_count = OTHERS + len(epilogue.inputs) + len(epilogue.outputs) - 1
            assert self.operand_count <= MOST_OPERANDS
        for index in range(self.operand_count):
            dtype = dtypes[index] if index < OTHERS else working
            self.encodings[index] = encoding_of(dtype or working, working)
        self.sizes = [1, 1, 1, 1]
        if any([not size and role != "depth" for role, size, _ in axes]):
            self.sizes[BATCH], axes = 0, []
        elif any([not size for _, size, _ in axes]):
            self.sizes[DEPTH], axes = 0, [axis for axis in axes if axis[0] != "depth"]
        self.axes = <Axis*>zeros(len(axes), sizeof(Axis))
        for role, size, places in axes:
            if size != 1:
                self.add_axis(ROLE_NUMBERS[role], size, places)

    def __dealloc__(self):
        PyMem_Free(self.axes)

    cdef add_axis(self, int role, Py_ssize_t size, places):
        cdef Axis* axis = self.axes + self.axis_count
        cdef int index
        axis.role, axis.size = role, size
        for index in range(self.operand_count):
            axis.axes[index], axis.steps[index] = places[index] or (-1, 0)
        self.sizes[role] = <object>self.sizes[role] * <object>size
        self.axis_count += 1

    cdef int run(self, PyObject** inputs, PyObject** outputs, bint aliased) except -1:
        cdef PyObject* arrays[MOST_OPERANDS]
        cdef Py_ssize_t walks[MOST_OPERANDS][2][MOST_AXES + ROLES]
        cdef Job job
        cdef int index, other, workers
        cdef double work
        if not self.sizes[BATCH]:
            return 0
        arrays[A], arrays[B], arrays[Y] = inputs[0], inputs[1], outputs[0]
        arrays[BIAS] = inputs[2] if self.has_bias else outputs[0]  # which is then never read
        for index in range(self.operand_count - OTHERS):
            other = index - self.finisher.other_inputs
            arrays[OTHERS + index] = inputs[3 + index] if other < 0 else outputs[1 + other]
        job.epilogue = NULL if self.finisher is None else &self.finisher.epilogue
        job.problem.has_bias, job.problem.has_epilogue = self.has_bias, job.epilogue != NULL
        job.problem.operand_count = self.operand_count
        for index in range(self.operand_count):
            self.bind(
                &job.problem.operands[index], index, <cnp.ndarray>arrays[index],
                walks[index][0], walks[index][1],
            )
        job.problem.routines, job.problem.lanes = self.routines, self.lanes
        job.problem.sizes = self.sizes
        job.problem.constant[A], job.problem.constant[B] = self.constants & 1, self.constants & 2
        orient(&job.schedule, &job.problem)
        if job.epilogue:
            work = cnp.PyArray_SIZE(<cnp.ndarray>outputs[0])
            self.finisher.sweep.count_work(work * job.epilogue.code.cost)

        work = job.schedule.cycles * WORK_PER_CYCLE
        workers = workers_for(work, self.threaded)
        tasks = fewest_tasks(work)
        if workers > 1:
            tasks = max(tasks, <Py_ssize_t>min(work / WORK_PER_TASK, TASKS_PER_WORKER * workers))
        cut_blocks(&job.schedule, &job.problem, tasks)
        return self.run_job(&job, arrays, workers, work)

    cdef void bind(
        self, Operand* operand, int index, cnp.ndarray array, Py_ssize_t* sizes, Py_ssize_t* strides
    ) noexcept:
        cdef Encoding* encoding = &operand.encoding
        cdef Walk* walk
        cdef Axis* axis
        cdef Py_ssize_t stride
        cdef int role, position, used = 0
        operand.data = <char*>cnp.PyArray_DATA(array)
        encoding[0] = self.encodings[index]
        encoding.swapped = not cnp.PyArray_ISNOTSWAPPED(array)
        encoding.native = cnp.PyArray_ISALIGNED(array) and not encoding.swapped
        encoding.plain &= encoding.native
        for role in range(ROLES):
            walk = &operand.walks[role]
            start_walk(walk, sizes + used, strides + used)
            for position in range(self.axis_count):
                axis = self.axes + position
                if axis.role == role:
                    stride = axis.steps[index]
                    if stride:
                        stride *= cnp.PyArray_STRIDE(array, axis.axes[index])
                    add_inner_axis(walk, axis.size, stride)
            used += walk.last + 1

    cdef int run_job(self, Job* job, PyObject** arrays, int workers, double work) except -1:
        cdef char[STACK_BYTES + 64] stack
        cdef Workspace counted
        cdef char* memory
        cdef int worker
        job.workspace_size = lay_out(job, &counted, NULL)
        if job.workspace_size * workers <= STACK_BYTES:
            job.workspaces = <char*>whole_lines(<Py_ssize_t>&stack[0])
        else:
            scratch = new_bytes(job.workspace_size * workers)
            job.workspaces = <char*>cnp.PyArray_DATA(scratch)
        for worker in range(workers):
            memory = job.workspaces + worker * job.workspace_size
            lay_out(job, <Workspace*>memory, memory)
        if job.schedule.keeps_b:
            kept = self.keep(job, arrays, workers)
            job.kept_b = <char*>cnp.PyArray_DATA(kept.memory)
        if self.sizes[DEPTH] > BRANCH:
            return run_in_rounds(job, workers, work)
        return launch(run_task, job, block_count(job), workers, work)

    cdef Packed keep(self, Job* job, PyObject** arrays, int workers):
        """The constant b in panels, which the first run packs."""
        cdef Problem* problem = &job.problem
        cdef Operand* b = &problem.operands[B]
        cdef PyObject* array = arrays[A] if job.schedule.transposed else arrays[B]
        cdef Packed packed = self.kept
        cdef Py_ssize_t size
        if packed is not None and <PyObject*>packed.original == array:
            if self.kept_transposed == job.schedule.transposed:
                return packed
        key = <size_t>b.data, <size_t>self.routines, (<object>array).dtype, layout_of(b)
        packed = kept_constants.get(key)
        if packed is None:
            size = problem.sizes[BATCH] * kept_batch_size(problem)
            packed = Packed()
            packed.original, packed.memory = <object>array, new_bytes(size)
            job.kept_b = <char*>cnp.PyArray_DATA(packed.memory)
            launch(pack_task, job, problem.sizes[BATCH] * job.schedule.column_blocks, workers, size)
            kept_constants[key] = packed
        self.kept, self.kept_transposed = packed, job.schedule.transposed
        return packed


cdef Encoding encoding_of(str dtype, str working) except *:
    cdef Encoding encoding
    encoding.kind = <Kind><int>KINDS[dtype if dtype in KINDS else dtype.rstrip("0123456789")]
    encoding.itemsize = ITEMSIZE[dtype]
    encoding.plain = dtype == working or (dtype, working) == ("int64", "uint64")
    return encoding


cdef tuple layout_of(Operand* operand):
    cdef int role, axis
    return tuple([
        (role, operand.walks[role].sizes[axis], operand.walks[role].strides[axis])
        for role in (BATCH, COLUMNS, DEPTH)
        for axis in range(operand.walks[role].last + 1)
    ])


cdef cnp.ndarray new_bytes(Py_ssize_t size):
    """Memory that starts on a cache line, as all but the smallest results do."""
    size = max(size, 4096)
    return new_array(BYTE, 1, &size, NULL)


cdef Py_ssize_t block_count(Job* job) noexcept nogil:
    cdef Schedule* schedule = &job.schedule
    cdef Py_ssize_t groups = ceil_divide(job.problem.sizes[BATCH], schedule.batches)
    return groups * schedule.row_blocks * schedule.column_blocks


cdef Block block_at(Job* job, Py_ssize_t index) noexcept nogil:
    """A block with all the terms, and with all the batches of one task."""
    cdef Schedule* schedule = &job.schedule
    cdef Py_ssize_t* sizes = job.problem.sizes
    cdef Block block
    block.first[COLUMNS] = index % schedule.column_blocks * schedule.columns
    index //= schedule.column_blocks
    block.first[ROWS] = index % schedule.row_blocks * schedule.rows
    block.first[BATCH] = index // schedule.row_blocks * schedule.batches
    block.count[COLUMNS] = min(schedule.columns, sizes[COLUMNS] - block.first[COLUMNS])
    block.count[ROWS] = min(schedule.rows, sizes[ROWS] - block.first[ROWS])
    block.count[BATCH] = min(schedule.batches, sizes[BATCH] - block.first[BATCH])
    block.first[DEPTH], block.count[DEPTH] = 0, sizes[DEPTH]
    return block


cdef Workspace* workspace_of(Job* job, int worker) noexcept nogil:
    return <Workspace*>(job.workspaces + worker * job.workspace_size)


cdef void run_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Block block = block_at(job, task)
    sum_batches(workspace_of(job, worker), &block)


cdef void pack_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Block block = block_at(job, task % job.schedule.column_blocks)
    cdef Block part
    cdef Panels panels
    block.first[BATCH] = task // job.schedule.column_blocks
    part = block
    part.count[DEPTH] = 0
    while next_part(&part, &block, DEPTH, job.schedule.chunk):
        panels = kept_panels(job, &part)
        gather(workspace_of(job, worker), &panels, B, DEPTH, COLUMNS, &part)


cdef int run_in_rounds(Job* job, int workers, double work) except -1:
    """Threads share even one long sum, and the scratch memory does not grow with it."""
    cdef Schedule* schedule = &job.schedule
    cdef Py_ssize_t blocks = block_count(job)
    cdef Py_ssize_t branches = ceil_divide(job.problem.sizes[DEPTH], BRANCH)
    cdef Py_ssize_t tasks, most_blocks, count
    cdef Round now
    now.job, now.first_block = job, 0
    now.block_size = schedule.rows * schedule.columns * job.problem.routines.itemsize
    tasks = min(BRANCH_BYTES_PER_WORKER // now.block_size, MOST_BRANCHES_PER_WORKER)
    tasks = workers * max(tasks, 2)
    most_blocks = min(blocks, max(workers, tasks // branches))
    scratch = new_bytes((most_blocks + tasks) * now.block_size)
    now.sums = <char*>cnp.PyArray_DATA(scratch)
    work /= <double>blocks * branches
    while now.first_block < blocks:
        now.blocks, now.first_branch = min(most_blocks, blocks - now.first_block), 0
        while now.first_branch < branches:
            PyErr_CheckSignals()
            now.branches = min(tasks // now.blocks, branches - now.first_branch)
            count = now.blocks * now.branches
            launch(sum_branch, &now, count, workers, count * work)
            launch(add_branches, &now, now.blocks, workers, count * now.block_size)
            now.first_branch += now.branches
        now.first_block += now.blocks
    return 0


cdef char* sums_of(Round* now, Py_ssize_t block, Py_ssize_t branch) noexcept nogil:
    """Where a branch of this round goes. The very first is the running total."""
    if not now.first_branch + branch:
        return now.sums + block * now.block_size
    return now.sums + ((1 + branch) * now.blocks + block) * now.block_size


cdef void sum_branch(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Round* now = <Round*>argument
    cdef Py_ssize_t index = task % now.blocks, branch = task // now.blocks
    cdef Block block = block_at(now.job, now.first_block + index)
    block.first[DEPTH] = (now.first_branch + branch) * BRANCH
    block.count[DEPTH] = min(BRANCH, block.count[DEPTH] - block.first[DEPTH])
    sum_block(workspace_of(now.job, worker), &block, sums_of(now, index, branch))


cdef void add_branches(void* argument, Py_ssize_t index, int worker) noexcept nogil:
    cdef Round* now = <Round*>argument
    cdef Routines* routines = now.job.problem.routines
    cdef Block block = block_at(now.job, now.first_block + index)
    cdef char* totals = now.sums + index * now.block_size
    cdef Py_ssize_t branch, start = 0
    cdef Panels terms
    for branch in range(not now.first_branch, now.branches):
        terms = Panels(sums_of(now, index, branch), 0, UNCUT, 0)
        routines.add(totals, &start, 1, &terms, now.block_size)
    if (now.first_branch + now.branches) * BRANCH >= block.count[DEPTH]:
        finish_block(workspace_of(now.job, worker), &block, totals)

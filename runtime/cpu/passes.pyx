"""What element-wise and summing passes share: a program of loops over blocks, and its arrays."""

cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport PyObject
from libc.math cimport INFINITY

from .loops cimport Loop, Moves, Plane
from .primitives cimport barrier

from . import llvm

cnp.import_array()


cdef void* zeros(Py_ssize_t count, size_t size) except NULL:
    cdef void* memory = PyMem_Calloc(count + 1, size)
    if not memory:
        raise MemoryError
    return memory


cdef class Pass(Runner):
    """One sweep over the arrays, which runs a `Listing` on each block."""

    def __init__(self, listing):
        self.move_table = listing.target.load("nnc.runtime.cpu.move_loops").MOVES
        self.threaded = listing.target.threaded
        self.code.moves = &self.move_table.moves
        self.code.inputs = len(listing.inputs)
        self.code.outputs = len(listing.outputs)
        self.code.registers = listing.registers
        self.code.widest_item = listing.widest_item
        self.constants = tuple([port.constant for port in listing.inputs])
        read_ports(&self.code, listing.inputs + listing.outputs)
        self.register_numbers = <int*>zeros(
            sum([len(step.inputs) + len(step.outputs) for step in listing.steps]), sizeof(int)
        )
        read_steps(&self.code, listing.steps, self.register_numbers)
        self.listing, self.work_left = listing, llvm.work_before_compiling(listing)
        if not self.work_left:
            self.install(llvm.compile_now(listing))
        if not 0 < self.work_left < INFINITY:
            self.work_left = INFINITY

    cdef int count_work(self, double work) except -1:
        self.work_left -= work
        if self.work_left < 0:
            self.work_left = INFINITY
            llvm.compile_later(self.listing, self.install)
        return 0

    def install(self, loop):
        """Run a compiled loop from now on. Blocks of a running call may change over too."""
        self.compiled_loop, self.code.lanes = loop, loop.lanes
        barrier()
        self.code.compiled = <compiled_t><size_t>loop.address

    def __dealloc__(self):
        PyMem_Free(self.code.steps)
        PyMem_Free(self.code.ports)
        PyMem_Free(self.register_numbers)

    cdef void bind(
        self, PyObject** inputs, PyObject** outputs, int rank, Operand* operands
    ) noexcept:
        """Fill in the operands, with a stride for each of the iteration's axes."""
        cdef int count = self.code.inputs + self.code.outputs, index, axis, own
        cdef Py_ssize_t* strides = <Py_ssize_t*>(operands + count)
        cdef Py_ssize_t* own_shape
        cdef Py_ssize_t* own_strides
        cdef Port* port
        cdef PyObject* array
        for index in range(count):
            port = self.code.ports + index
            array = array_of(&self.code, index, inputs, outputs)
            operands[index].data = <char*>cnp.PyArray_DATA(<cnp.ndarray>array)
            operands[index].strides = strides
            operands[index].uniform = False
            operands[index].swapped = not cnp.PyArray_ISNOTSWAPPED(<cnp.ndarray>array)
            operands[index].plain = (
                cnp.PyArray_ISALIGNED(<cnp.ndarray>array) and not operands[index].swapped
            )
            own = cnp.PyArray_NDIM(<cnp.ndarray>array)
            own_shape = <Py_ssize_t*>cnp.PyArray_DIMS(<cnp.ndarray>array)
            own_strides = <Py_ssize_t*>cnp.PyArray_STRIDES(<cnp.ndarray>array)
            for axis in range(rank - 1, -1, -1):
                strides[axis] = 0
                if own and not port.missing_axes >> axis & 1:
                    own -= 1
                    if own_shape[own] != 1:
                        strides[axis] = own_strides[own]
            strides += rank + 2  # `coalesce` may add an axis to each of two groups


cdef read_ports(Code* code, list ports):
    cdef Port* port
    cdef int index
    code.ports = <Port*>zeros(len(ports), sizeof(Port))
    for index in range(len(ports)):
        port = code.ports + index
        port.slot, port.itemsize, port.missing_axes, port.source_register, constant = ports[index]
        if constant is not None:
            port.constant = <PyObject*>constant
        else:
            code.cost += port.itemsize // 2
        if index >= code.inputs and port.source_register < code.inputs:
            code.ports[port.source_register].needs_fill = True


cdef read_steps(Code* code, list steps, int* numbers):
    cdef Loop loop
    cdef Step* step
    cdef int index, argument, register
    code.steps = <Step*>zeros(len(steps), sizeof(Step))
    code.step_count = len(steps)
    for index in range(code.step_count):
        loop, inputs, outputs = steps[index]
        step = code.steps + index
        step.function, step.uniform_inputs = loop.function, loop.uniform_inputs
        step.inputs, step.outputs = len(inputs), len(outputs)
        step.registers = numbers
        code.widest_step = max(code.widest_step, step.inputs + step.outputs)
        code.cost += code.widest_item * max(loop.cost, (step.inputs + step.outputs) // 3)
        for argument, register in enumerate((*inputs, *outputs)):
            step.registers[argument] = register
            if register < code.inputs and not step.uniform_inputs >> argument & 1:
                code.ports[register].needs_fill = True
        numbers += step.inputs + step.outputs


cdef int coalesce(
    Operand* operands, int count, Py_ssize_t* shape, int* order, int axes, Py_ssize_t* merged
) noexcept nogil:
    """Merge the neighbours among the axes in `order` that every operand walks as one.

    The merged sizes go to `merged`, at least one, and their number is returned. `order` is left
    holding an axis whose strides serve for each, or -1 for an axis of size 1.
    """
    cdef int rank = 0, position, index, axis
    cdef bint joins
    for position in range(axes):
        axis = order[position]
        joins = rank > 0
        for index in range(count):
            if not joins:
                break
            joins = (
                operands[index].strides[order[rank - 1]]
                == operands[index].strides[axis] * shape[axis]
            )
        if joins:
            merged[rank - 1] *= shape[axis]
        else:
            merged[rank] = shape[axis]
            rank += 1
        order[rank - 1] = axis
    if not rank:
        merged[0], order[0], rank = 1, -1, 1
    return rank


cdef void keep_axes(Operand* operands, int count, int* order, int rank) noexcept nogil:
    """Leave each operand with the strides of the axes that `coalesce` chose."""
    cdef Py_ssize_t kept[MAX_RANK + 2]
    cdef int index, axis
    for index in range(count):
        for axis in range(rank):
            kept[axis] = operands[index].strides[order[axis]] if order[axis] >= 0 else 0
        for axis in range(rank):
            operands[index].strides[axis] = kept[axis]


cdef void copy_box(
    Moves* moves, int itemsize, int rank, Py_ssize_t* extents,
    char* target, Py_ssize_t* target_strides, char* source, Py_ssize_t* source_strides,
) noexcept nogil:
    """Copy a box of any rank, as planes of its last axis and its longest other one."""
    cdef Py_ssize_t position[MAX_RANK + 2]
    cdef int last = rank - 1, longest = -1, axis
    cdef Py_ssize_t rows = 1
    cdef Plane to = Plane(target, 0, target_strides[last])
    cdef Plane origin = Plane(source, 0, source_strides[last])
    for axis in range(last):
        position[axis] = 0
        if extents[axis] > rows:
            longest, rows = axis, extents[axis]
            to.row_stride, origin.row_stride = target_strides[axis], source_strides[axis]
    while True:
        moves.copy(to, origin, rows, extents[last], itemsize)
        for axis in range(last - 1, -1, -1):
            if axis == longest:
                continue
            if position[axis] + 1 < extents[axis]:
                position[axis] += 1
                to.data += target_strides[axis]
                origin.data += source_strides[axis]
                break
            to.data -= position[axis] * target_strides[axis]
            origin.data -= position[axis] * source_strides[axis]
            position[axis] = 0
        else:
            return

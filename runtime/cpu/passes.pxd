cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t
from libc.stdlib cimport free, labs, malloc

from .loops cimport Block, MoveTable, Moves, loop_t
from ..runners cimport Runner

cdef enum:
    MAX_RANK = 64
    STACK_BYTES = 16 << 10
    MOST_BUFFER_BYTES = 4 << 20  # of one thread's registers

cdef struct Step:
    loop_t function
    int inputs
    int outputs
    int* registers  # of the inputs, then the outputs
    int uniform_inputs

cdef struct Port:
    int slot            # in the call's inputs or outputs
    PyObject* constant  # an input that is the same in every call, or NULL
    int itemsize
    uint64_t missing_axes  # the axes of the iteration that the array does not have
    int source_register  # for an output, the register that holds its values
    bint needs_fill     # for an input, whether some step cannot take it as a single value

# A whole pass as one loop. Bit i of `uniform` says that input i is a single value.
ctypedef void (*compiled_t)(char** registers, Py_ssize_t length, uint64_t uniform) noexcept nogil

cdef struct Code:
    compiled_t compiled  # or NULL, until LLVM has made it
    int lanes           # the shortest block that it takes
    Step* steps
    Port* ports         # the inputs, then the outputs; port i owns register i
    Moves* moves
    int step_count
    int inputs
    int outputs
    int registers
    int widest_step
    int widest_item
    int cost            # the work for one element, as threads.pxd counts it

cdef struct Operand:
    char* data
    Py_ssize_t* strides
    bint swapped
    bint plain          # aligned, and in the machine's byte order
    bint direct         # a tile of it is a block as it lies
    bint uniform        # a tile of it is a single value, and every step takes that

cdef struct Workspace:
    char** registers
    char** arguments
    char** gathered_from
    uint64_t cut_axes   # where the last tile was cut short by the arrays' end
    char* buffers       # one for each register
    Py_ssize_t buffer_size

cdef struct Scratch:
    char* heap
    char stack[STACK_BYTES]


cdef class Pass(Runner):
    cdef Code code
    cdef int* register_numbers
    cdef tuple constants
    cdef MoveTable move_table
    cdef bint threaded
    cdef object listing, compiled_loop
    cdef double work_left  # until it is compiled

    cdef int count_work(self, double work) except -1

    cdef void bind(
        self, PyObject** inputs, PyObject** outputs, int rank, Operand* operands
    ) noexcept


cdef void* zeros(Py_ssize_t count, size_t size) except NULL
cdef int coalesce(
    Operand* operands, int count, Py_ssize_t* shape, int* order, int axes, Py_ssize_t* merged
) noexcept nogil
cdef void keep_axes(Operand* operands, int count, int* order, int rank) noexcept nogil
cdef void copy_box(
    Moves* moves, int itemsize, int rank, Py_ssize_t* extents,
    char* target, Py_ssize_t* target_strides, char* source, Py_ssize_t* source_strides,
) noexcept nogil


cdef inline Py_ssize_t whole_lines(Py_ssize_t size) noexcept nogil:
    return (size + 63) & ~<Py_ssize_t>63


cdef inline Py_ssize_t ceil_divide(Py_ssize_t size, Py_ssize_t part) noexcept nogil:
    return 1 if size <= part else (size + part - 1) // part


cdef inline PyObject* array_of(
    Code* code, int port, PyObject** inputs, PyObject** outputs
) noexcept:
    if code.ports[port].constant:
        return code.ports[port].constant
    return (inputs if port < code.inputs else outputs)[code.ports[port].slot]


cdef inline Py_ssize_t element_count(PyObject* array) noexcept:
    cdef Py_ssize_t count = 1
    cdef int axis
    if cnp.PyArray_NDIM(<cnp.ndarray>array) == 1:
        return cnp.PyArray_DIM(<cnp.ndarray>array, 0)
    for axis in range(cnp.PyArray_NDIM(<cnp.ndarray>array)):
        count *= cnp.PyArray_DIM(<cnp.ndarray>array, axis)
    return count


cdef inline char* corner(Operand* operand, Py_ssize_t* start, int axes) noexcept nogil:
    cdef char* data = operand.data
    cdef int axis
    for axis in range(axes):
        data += start[axis] * operand.strides[axis]
    return data


cdef inline char* reserve(Scratch* scratch, Py_ssize_t size) except NULL:
    """Memory on a cache line, from the stack if it is small. End with `release`."""
    cdef char* memory = scratch.stack
    if size + 64 > STACK_BYTES:
        memory = scratch.heap = <char*>malloc(size + 64)
        if not memory:
            raise MemoryError
    return <char*>whole_lines(<Py_ssize_t>memory)


cdef inline void release(Scratch* scratch) noexcept nogil:
    if scratch.heap:
        free(scratch.heap)


cdef inline Py_ssize_t workspace_head(Code* code) noexcept nogil:
    cdef Py_ssize_t pointers = code.registers + code.widest_step + code.inputs
    return whole_lines(sizeof(Workspace) + pointers * sizeof(char*))


cdef inline Workspace* lay_out_workspace(
    Code* code, char* memory, Py_ssize_t buffer_size
) noexcept nogil:
    """`memory` has room for the head, then a buffer for each register."""
    cdef Workspace* space = <Workspace*>memory
    cdef int index
    space.registers = <char**>(space + 1)
    space.arguments = space.registers + code.registers
    space.gathered_from = space.arguments + code.widest_step
    space.buffers = memory + workspace_head(code)
    space.buffer_size = buffer_size
    space.cut_axes = 0
    for index in range(code.registers):
        space.registers[index] = space.buffers + index * buffer_size
    for index in range(code.inputs):
        space.gathered_from[index] = NULL
    return space


cdef inline void run_steps(
    Code* code, Operand* operands, Workspace* space, Py_ssize_t length
) noexcept nogil:
    cdef Block block
    cdef Step* step
    cdef int index, argument, register
    cdef uint64_t uniform = 0
    if code.compiled and length >= code.lanes:
        for index in range(code.inputs):
            uniform |= <uint64_t>operands[index].uniform << index
        code.compiled(space.registers, length, uniform)
        return
    block.length = length
    for index in range(code.step_count):
        step = code.steps + index
        block.uniform = 0
        for argument in range(step.inputs + step.outputs):
            register = step.registers[argument]
            space.arguments[argument] = space.registers[register]
            if step.uniform_inputs >> argument & 1 and register < code.inputs:
                block.uniform |= operands[register].uniform << argument
        step.function(&block, space.arguments, space.arguments + step.inputs)


cdef inline Py_ssize_t operands_size(Code* code, int rank) noexcept nogil:
    """The bytes that `bind` fills."""
    return (code.inputs + code.outputs) * (sizeof(Operand) + (rank + 2) * sizeof(Py_ssize_t))


cdef inline void sort_by_stride(int* order, int axes, Py_ssize_t* strides) noexcept nogil:
    """The longest stride first."""
    cdef int position, back
    for position in range(1, axes):
        back = position
        while back and labs(strides[order[back - 1]]) < labs(strides[order[back]]):
            order[back - 1], order[back] = order[back], order[back - 1]
            back -= 1

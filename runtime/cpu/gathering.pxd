"""How the element-wise and row passes reach an operand that the loops cannot use where it lies."""

from .passes cimport MAX_RANK, Code, Operand, Workspace, copy_box


cdef inline char* spare_register(Code* code, Workspace* space) noexcept nogil:
    """The buffer after the last register's, where the pass has made room for one."""
    return space.buffers + code.registers * space.buffer_size


cdef inline bint lies_on_an_output(Code* code, Operand* operands, int port) noexcept nogil:
    """Whether an input is overwritten, so that its tiles must be copied before the steps."""
    cdef int output
    for output in range(code.inputs, code.inputs + code.outputs):
        if operands[output].data == operands[port].data:
            return True
    return False


cdef inline void copy_tile(
    Code* code, Operand* operand, int port, int rank, Py_ssize_t* extents, char* data, char* block
) noexcept nogil:
    """Gather an input's tile into a block, or scatter a block to an output's tile."""
    cdef Py_ssize_t dense[MAX_RANK + 2]
    cdef int itemsize = code.ports[port].itemsize, axis
    cdef Py_ssize_t size = itemsize
    for axis in range(rank - 1, -1, -1):
        dense[axis] = size
        size *= extents[axis]
    if port < code.inputs:
        copy_box(code.moves, itemsize, rank, extents, block, dense, data, operand.strides)
    else:
        copy_box(code.moves, itemsize, rank, extents, data, operand.strides, block, dense)

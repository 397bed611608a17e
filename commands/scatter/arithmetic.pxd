"""How a scatter combines a row's element with an update."""

from ...runtime.cpu.loops cimport number

cdef enum Operation:
    ADD
    SUBTRACT
    MULTIPLY
    DIVIDE
    REPLACE


cdef inline number combine(Operation operation, number left, number right) noexcept nogil:
    if operation == ADD:
        return left + right
    if operation == SUBTRACT:
        return left - right
    if operation == MULTIPLY:
        return left * right
    if number is float or number is double:
        if operation == DIVIDE:
            return left / right
    return right

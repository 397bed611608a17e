"""Compiled loops as Python objects."""


cdef class Loop:
    """One formula in one type, over a block. `cost` is its time, where an addition is 1.

    `uniform_inputs` is the mask of the inputs that may be a single value in place of a block.
    """

    def __repr__(self):
        return f"<Loop {self.name}>"


cdef class MoveTable:
    """One CPU level's routines for copying."""


cdef publish(dict table, str name, loop_t function, int cost, int uniform_inputs):
    cdef Loop loop = Loop.__new__(Loop)
    loop.function, loop.name, loop.cost, loop.uniform_inputs = function, name, cost, uniform_inputs
    table[name] = loop

"""Compiled loops as Python objects."""


cdef class Loop:
    """One formula in one type, over a block. `cost` is its time, where an addition is 1.

    `in_halves` has, by 16-bit type, a loop that widens two inputs, does the same, and rounds.
    """

    def __repr__(self):
        return f"<Loop {self.name}>"


cdef class MoveTable:
    """One CPU level's routines for copying."""


cdef publish(dict table, str name, str dtype, void* function, int cost, bint takes_uniform=False):
    cdef Loop loop = Loop.__new__(Loop)
    loop.function = <loop_t>function
    loop.name = f"{name}[{dtype}]"
    loop.cost = cost
    loop.in_halves = {}
    loop.takes_uniform = takes_uniform
    table[name, dtype] = loop

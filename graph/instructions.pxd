cdef class Instruction:
    cdef tuple writes, frees
    cdef object command

    cdef int run(self, list registers) except -1

from ..runtime.scalars cimport NumberConverter


cdef class Instruction:
    cdef tuple writes, frees
    cdef object command

    cdef int run(self, list registers) except -1


cdef class ConvertNumber(Instruction):
    cdef NumberConverter converter
    cdef Py_ssize_t source

    cdef object number(self, list registers)

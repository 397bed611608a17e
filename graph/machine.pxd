from cpython.ref cimport PyObject

from ..runtime.runners cimport Runner


cdef class Executable:
    cdef list initial
    cdef Py_ssize_t input_count
    cdef tuple instructions, outputs
    cdef bytes key
    cdef public Runner only_runner

    cdef tuple call_with(self, PyObject** inputs)
    cdef int execute(self, list registers) except -1

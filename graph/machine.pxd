from cpython.ref cimport PyObject

from ..runtime.runners cimport Runner


cdef class Executable:
    cdef list initial
    cdef Py_ssize_t input_count
    cdef tuple instructions, outputs
    cdef bytes key
    cdef tuple conversions
    cdef object for_numbers, variants
    cdef public Runner only_runner

    cdef tuple call_with(self, PyObject** inputs)
    cdef list start(self, PyObject** inputs)
    cdef Executable variant_for(self, list registers)
    cdef int execute(self, list registers) except -1

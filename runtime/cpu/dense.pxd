cimport numpy as cnp
from cpython.ref cimport PyObject

from ..runners cimport Runner

# Does the items from `start` to `end` of a job. `scratch` is this thread's own.
ctypedef void (*span_t)(void* job, Py_ssize_t start, Py_ssize_t end, void* scratch) noexcept nogil


cdef class DenseRunner(Runner):
    cdef tuple input_types
    cdef cnp.dtype output_type
    cdef object target
    cdef bint threaded

    cdef int run_dense(self, PyObject** inputs, cnp.ndarray output) except -1
    cdef int share(
        self, span_t function, void* job, Py_ssize_t items, double work, Py_ssize_t scratch_size=*
    ) except -1


cdef inline char* data_of(PyObject* array) noexcept:
    return <char*>cnp.PyArray_DATA(<cnp.ndarray>array)

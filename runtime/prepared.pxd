cimport numpy as cnp
from cpython.ref cimport PyObject

from .runners cimport Runner


cdef class Result:
    cdef cnp.dtype dtype
    cdef int rank
    cdef Py_ssize_t* shape


cdef class Prepared:
    cdef readonly Runner runner
    cdef readonly bint shape_free, broadcasts
    cdef Py_ssize_t input_count, output_count
    cdef Py_ssize_t* positions
    cdef char* is_read
    cdef tuple numbers
    cdef tuple results
    cdef object separate
    cdef object may_reuse
    cdef Py_ssize_t reusable_pair  # the last pair that `may_reuse` allowed, counted from 1
    cdef bint plain

    cdef tuple run(self, PyObject** inputs, PyObject** outputs)
    cdef object run_for_one(self, PyObject** inputs, PyObject** outputs)
    cdef int run_into(self, PyObject** inputs, PyObject** outputs, PyObject** results) except -1
    cdef bint numbers_fit(self, PyObject** inputs) except -1
    cdef tuple arrange(self, PyObject** inputs)
    cdef PyObject* layout_model(self, PyObject** inputs) noexcept
    cdef int find_aliasing(self, PyObject** inputs, PyObject** outputs) except -2

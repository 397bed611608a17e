from cpython.object cimport PyObject


cdef bint is_same(PyObject* found, object recorded) except -1


cdef class Watch:
    cdef readonly tuple checks
    cpdef bint unchanged(self) except -1

from cpython.ref cimport PyObject


cdef class Runner:
    cdef readonly bint shape_free
    cdef readonly bint broadcasts
    cdef readonly bint keeps_order
    cdef public bint by_value
    cdef int run(self, PyObject** inputs, PyObject** outputs, bint aliased) except -1


cdef tuple tuple_of(PyObject** items, Py_ssize_t count)


cdef extern from "Python.h":
    # The items of a list or a tuple, borrowed.
    PyObject** items_of "PySequence_Fast_ITEMS"(object sequence)

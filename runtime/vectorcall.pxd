"""Calls without an argument tuple, for which Cython has no syntax."""

from cpython.object cimport PyTypeObject


cdef extern from "Python.h":
    """
    #define nnc_enable_vectorcall(type, offset) \\
        ((type)->tp_vectorcall_offset = (offset), (type)->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL)
    """
    void enable_vectorcall "nnc_enable_vectorcall"(PyTypeObject* kind, Py_ssize_t offset)
    Py_ssize_t PyVectorcall_NARGS(size_t flagged_count)
    object PyVectorcall_Call(object function, object arguments, object keywords)

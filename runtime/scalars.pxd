cimport numpy as cnp


cdef class NumberConverter:
    cdef cnp.dtype dtype
    cdef tuple casts
    cdef object lowest, highest, label
    cdef bint is_float

    cdef object convert(self, number)

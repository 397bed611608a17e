cimport numpy as cnp


cdef class NumberConverter:
    cdef cnp.dtype dtype
    cdef tuple casts
    cdef object lowest, highest, label
    cdef bint is_float
    cdef int widest_class

    cpdef bint fits(self, number) except -1
    cdef object convert(self, number)


cpdef int range_class(number) except -1

cimport cython


@cython.final
cdef class CaseMatcher:
    cdef object cases, arity_of
    cdef tuple fixed_cases
    cdef dict by_widths

    cpdef bint accepts(self, inputs, outputs, arity=*) except -1
    cdef tuple _cases_for(self, inputs, outputs, arity)

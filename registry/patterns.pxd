cimport cython


@cython.locals(key=list, sizes=list)
cpdef pattern_of(inputs, outputs)


@cython.locals(axis=Py_ssize_t)
cdef _ones_of(tuple shape, list sizes)

cimport numpy as cnp

cdef object new_array(cnp.dtype dtype, int rank, Py_ssize_t* shape, Py_ssize_t* strides)

cimport numpy as cnp
from libc.stdint cimport uint64_t


cdef uint64_t hash_layout(cnp.ndarray array) noexcept
cpdef uint64_t fingerprint(cnp.ndarray array) except? 0

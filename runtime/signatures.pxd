"""The kind of a call as a row of integers: all that the general path's decisions depend on."""

cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from .cpu.primitives cimport bits_of_double

cdef enum:
    MOST_WORDS = 1024
    MOST_ARRAYS = MOST_WORDS // 2
    MOST_AXES = 64
    COMMON_RANK = 255  # stands for the common shape

cdef enum Tag:
    # Arrays have tags from 0 up.
    ABSENT = -1
    WHOLE_NUMBER = -2
    REAL_NUMBER = -3
    TRUTH = -4
    TEXT = -5
    TUPLE = -6
    LIST = -7
    SPEC = -8
    SECTION = -9
    COMMON_SHAPE = -10
    DTYPE = -11
    SCALAR_TYPE = -12
    NUMPY_SCALAR = -13

cdef struct Signature:
    Py_ssize_t length
    bint complete       # false if it overflowed, or met a value that it cannot describe
    bint one_shape      # every array of rank 1 and up has the common shape, and there is no spec
    bint broadcasts     # the arrays broadcast together, and there is no spec
    int common_rank
    Py_ssize_t* common_shape
    Py_ssize_t other_count
    PyObject* others[MOST_ARRAYS]  # the arrays that have another shape
    int64_t words[MOST_WORDS]


cdef inline void begin(Signature* signature) noexcept:
    signature.length = signature.common_rank = signature.other_count = 0
    signature.complete = signature.one_shape = signature.broadcasts = True


cdef inline void put(Signature* signature, int64_t word) noexcept:
    if signature.length < MOST_WORDS:
        signature.words[signature.length] = word
        signature.length += 1
    else:
        signature.complete = False


cdef inline int64_t array_tag(cnp.ndarray array, int rank) noexcept:
    # NumPy numbers the dtypes that users define in its new style -1.
    return (cnp.PyArray_TYPE(array) + 1) << 8 | rank


cdef inline bint has_shape(cnp.ndarray array, int rank, Py_ssize_t* shape) noexcept:
    cdef int axis
    if cnp.PyArray_NDIM(array) != rank:
        return False
    for axis in range(rank):
        if cnp.PyArray_DIM(array, axis) != shape[axis]:
            return False
    return True


cdef inline bint are_alike_and_tagged(PyObject** values, Py_ssize_t count, int64_t* tags) noexcept:
    """Whether these are arrays of one shape, for which `put_array` would write just these words."""
    cdef Py_ssize_t index
    for index in range(count):
        if not (
            cnp.PyArray_CheckExact(<object>values[index])
            and tags[index] == array_tag(<cnp.ndarray>values[index], COMMON_RANK)
        ):
            return False
        if index and not has_shape(
            <cnp.ndarray>values[index], cnp.PyArray_NDIM(<cnp.ndarray>values[0]),
            <Py_ssize_t*>cnp.PyArray_DIMS(<cnp.ndarray>values[0]),
        ):
            return False
    return count and cnp.PyArray_NDIM(<cnp.ndarray>values[0])


cdef inline void put_array(Signature* signature, cnp.ndarray array) noexcept:
    """The first shape of rank 1 and up is the common one; `put_common_shape` writes the sizes."""
    cdef int rank = cnp.PyArray_NDIM(array)
    cdef Py_ssize_t* shape = <Py_ssize_t*>cnp.PyArray_DIMS(array)
    cdef bint common
    if rank and not signature.common_rank:
        signature.common_rank, signature.common_shape = rank, shape
    common = rank and has_shape(array, signature.common_rank, signature.common_shape)
    put(signature, array_tag(array, COMMON_RANK if common else rank))
    if rank and not common:
        signature.one_shape = False
        put(signature, ones_of(rank, shape))
        if signature.complete:
            signature.others[signature.other_count] = <PyObject*>array
            signature.other_count += 1


cdef inline uint64_t ones_of(int rank, Py_ssize_t* shape) noexcept:
    cdef uint64_t ones = 0
    cdef int axis
    for axis in range(rank):
        ones |= <uint64_t>(shape[axis] == 1) << axis
    return ones


cdef inline bint stretch(Py_ssize_t* full, int* full_rank, int rank, Py_ssize_t* shape) noexcept:
    """Broadcast a shape into `full`, whose axes end at MOST_AXES. False if it does not fit."""
    cdef int axis
    cdef Py_ssize_t* sizes = full + MOST_AXES - rank
    for axis in range(rank):
        if axis < rank - full_rank[0] or sizes[axis] == 1:
            sizes[axis] = shape[axis]
        elif shape[axis] != 1 and shape[axis] != sizes[axis]:
            return False
    full_rank[0] = max(full_rank[0], rank)
    return True


cdef inline void put_pattern(Signature* signature) noexcept:
    """Complete what an element-wise call depends on: ranks, sizes of 1, and that the rest agree."""
    cdef Py_ssize_t full[MOST_AXES]
    cdef Py_ssize_t index
    cdef int rank = 0
    if signature.one_shape:
        return
    stretch(full, &rank, signature.common_rank, signature.common_shape)
    for index in range(signature.other_count):
        signature.broadcasts &= stretch(
            full, &rank, cnp.PyArray_NDIM(<cnp.ndarray>signature.others[index]),
            <Py_ssize_t*>cnp.PyArray_DIMS(<cnp.ndarray>signature.others[index]),
        )
    put(signature, ones_of(signature.common_rank, signature.common_shape))
    put(signature, signature.common_rank << 1 | signature.broadcasts)


cdef inline void put_common_shape(Signature* signature) noexcept:
    """Write the common shape, and then the others."""
    cdef int axis
    cdef Py_ssize_t index
    put(signature, COMMON_SHAPE)
    for axis in range(signature.common_rank):
        put(signature, signature.common_shape[axis])
    for index in range(signature.other_count):
        for axis in range(cnp.PyArray_NDIM(<cnp.ndarray>signature.others[index])):
            put(signature, cnp.PyArray_DIM(<cnp.ndarray>signature.others[index], axis))


cdef inline int put_value(Signature* signature, object value) except -1:
    """A parameter, or a part of a spec."""
    cdef int overflow = 0
    cdef Py_UCS4 letter
    if value is None:
        put(signature, ABSENT)
    elif type(value) is int or type(value) is bool:
        put(signature, WHOLE_NUMBER if type(value) is int else TRUTH)
        put(signature, PyLong_AsLongLongAndOverflow(value, &overflow))
        signature.complete &= not overflow
    elif type(value) is float:
        put(signature, REAL_NUMBER)
        put(signature, bits_of_double(PyFloat_AS_DOUBLE(value)))
    elif type(value) is str:
        put(signature, TEXT)
        put(signature, len(<str>value))
        for letter in <str>value:
            put(signature, letter)
    elif type(value) is tuple or type(value) is list:
        put(signature, TUPLE if type(value) is tuple else LIST)
        put(signature, len(value))
        for item in value:
            if signature.complete:
                put_value(signature, item)
    elif isinstance(value, cnp.dtype) and (value.isbuiltin or value.kind in "fiu"):
        put(signature, DTYPE)
        put_value(signature, (value.num, value.byteorder))
    elif type(value) is type and issubclass(value, cnp.generic):
        put(signature, SCALAR_TYPE)
        put_value(signature, (value.__module__, value.__name__))
    elif isinstance(value, (cnp.integer, cnp.floating)) and value.itemsize <= 8:
        put(signature, NUMPY_SCALAR)
        put_value(signature, (value.dtype.num, value.item()))
    else:
        signature.complete = False
    return 0


cdef inline uint64_t hash_of(Signature* signature, Py_ssize_t length) noexcept:
    cdef uint64_t mixed = 0
    cdef Py_ssize_t index
    for index in range(length):
        mixed = (mixed ^ mixed >> 29 ^ <uint64_t>signature.words[index]) * 0x9e3779b97f4a7c15ULL
    return mixed >> 4

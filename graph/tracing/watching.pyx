"""Checks that what a function read while it was traced is still the same."""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_GetItem
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t
from libc.string cimport memcmp, memcpy

from ...runtime.runners cimport items_of

cdef extern from "Python.h":
    ctypedef unsigned long long uint128_t "unsigned __int128"
    PyObject* PyCell_GET(object cell)

cnp.import_array()

cdef enum:
    LANES = 4
    STRIPE = 16 * LANES
    BYTES_WORTH_THE_GIL = 1 << 20

# The first fractional bits of pi: any odd words that data is unlikely to hold would do.
cdef uint64_t FIRST_SALT = 0x243f6a8885a308d3ULL
cdef uint64_t SECOND_SALT = 0x13198a2e03707345ULL

ABSENT = object()
cdef object absent = ABSENT


cdef inline uint64_t mix(uint64_t state, uint64_t first, uint64_t second) noexcept nogil:
    """Both halves of the product count, so that a change of any bit reaches all others."""
    cdef uint128_t product = <uint128_t>(first ^ FIRST_SALT) * (second ^ state ^ SECOND_SALT)
    return <uint64_t>product ^ <uint64_t>(product >> 64)


cdef inline uint64_t word_at(const char* data) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, data, 8)
    return word


cdef uint64_t hash_bytes(uint64_t state, const char* data, Py_ssize_t size) noexcept nogil:
    cdef uint64_t lanes[LANES]
    cdef uint64_t rest = 0
    cdef int lane
    if size >= STRIPE:
        lanes[:] = [state, state + 1, state + 2, state + 3]
        while size >= STRIPE:
            lanes[0] = mix(lanes[0], word_at(data), word_at(data + 8))
            lanes[1] = mix(lanes[1], word_at(data + 16), word_at(data + 24))
            lanes[2] = mix(lanes[2], word_at(data + 32), word_at(data + 40))
            lanes[3] = mix(lanes[3], word_at(data + 48), word_at(data + 56))
            data, size = data + STRIPE, size - STRIPE
        for lane in range(LANES):
            state = mix(state, lanes[lane], 0)
    while size >= 8:
        state = mix(state, word_at(data), 0)
        data, size = data + 8, size - 8
    for lane in range(size):
        rest = rest << 8 | <unsigned char>data[lane]
    return mix(state, rest, 0) if size else state


cdef uint64_t hash_axes(
    uint64_t state, const char* data, int rank, cnp.npy_intp* shape, cnp.npy_intp* strides,
    Py_ssize_t run,
) noexcept nogil:
    """`run` is the number of bytes that lie together at each position of these axes."""
    cdef Py_ssize_t index
    if not rank:
        return hash_bytes(state, data, run)
    for index in range(shape[0] if strides[0] else 1):
        state = hash_axes(state, data + index * strides[0], rank - 1, shape + 1, strides + 1, run)
    return state


cdef uint64_t hash_layout(cnp.ndarray array) noexcept:
    cdef uint64_t state = mix(0, cnp.PyArray_TYPE(array), cnp.PyArray_ISNOTSWAPPED(array))
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(array)):
        state = mix(state, cnp.PyArray_DIM(array, axis), cnp.PyArray_STRIDE(array, axis))
    return state


cpdef uint64_t fingerprint(cnp.ndarray array) noexcept:
    """A hash of an array's type, layout and bytes. It needs no copy, and reads the array once."""
    cdef uint64_t state = hash_layout(array)
    cdef int rank = cnp.PyArray_NDIM(array)
    cdef cnp.npy_intp* shape = cnp.PyArray_DIMS(array)
    cdef cnp.npy_intp* strides = cnp.PyArray_STRIDES(array)
    cdef Py_ssize_t run = cnp.PyArray_ITEMSIZE(array), size = cnp.PyArray_NBYTES(array)
    cdef const char* data = cnp.PyArray_BYTES(array)
    if not size or cnp.PyArray_ISONESEGMENT(array):
        rank, run = 0, size
    while rank and strides[rank - 1] == run:
        rank, run = rank - 1, run * shape[rank - 1]
    if size < BYTES_WORTH_THE_GIL:
        return hash_axes(state, data, rank, shape, strides, run)
    with nogil:
        state = hash_axes(state, data, rank, shape, strides, run)
    return state


cpdef bint is_frozen(cnp.ndarray array) noexcept:
    """Whether the array is read-only, and so is each array that it is a view of."""
    cdef PyObject* base = <PyObject*>array
    while base and cnp.PyArray_Check(<object>base):
        if cnp.PyArray_ISWRITEABLE(<cnp.ndarray>base):
            return False
        base = cnp.PyArray_BASE(<cnp.ndarray>base)
    return True


cdef bint is_same(PyObject* found, object recorded) except -1:
    """An equal number or text is as good as the recorded one."""
    cdef double numbers[2]
    if found == <PyObject*>recorded or not found:
        return found or recorded is absent
    value = <object>found
    if type(value) is not type(recorded):
        return False
    if type(value) is float:
        numbers[:] = [value, recorded]
        return not memcmp(numbers, numbers + 1, 8)
    return (type(value) is int or type(value) is str) and value == recorded


cdef class Check:
    """One thing that was read: the part `key` of `owner`, which was `recorded`."""

    cdef readonly object owner, key, recorded

    cpdef bint holds(self) except -1:
        raise NotImplementedError


@cython.final
cdef class Item(Check):
    """An item of a dict, such as a global or an attribute."""

    def __init__(self, dict owner not None, key):
        self.owner, self.key, self.recorded = owner, key, owner.get(key, absent)

    cpdef bint holds(self) except -1:
        return is_same(PyDict_GetItem(self.owner, self.key), self.recorded)


@cython.final
cdef class Cell(Check):
    """A variable of an enclosing function."""

    def __init__(self, owner):
        self.owner = owner
        self.recorded = <object>PyCell_GET(owner) if PyCell_GET(owner) else absent

    cpdef bint holds(self) except -1:
        return is_same(PyCell_GET(self.owner), self.recorded)


@cython.final
cdef class Reading(Check):
    """What `read(owner, key)` gives."""

    cdef object read

    def __init__(self, read, owner, key=None):
        self.read, self.owner, self.key = read, owner, key
        self.recorded = self.value()

    cdef object value(self):
        try:
            return self.read(self.owner, self.key)
        except (AttributeError, LookupError):
            return absent

    cpdef bint holds(self) except -1:
        value = self.value()
        return is_same(<PyObject*>value, self.recorded)


@cython.final
cdef class Length(Check):
    """The length of a container."""

    def __init__(self, owner):
        self.owner, self.recorded = owner, len(owner)

    cpdef bint holds(self) except -1:
        return len(self.owner) == <Py_ssize_t>self.recorded


@cython.final
cdef class Elements(Check):
    """All that a list, a set or a deque holds."""

    def __init__(self, owner):
        self.owner, self.recorded = owner, tuple(owner)

    cpdef bint holds(self) except -1:
        now = self.owner if type(self.owner) is list else tuple(self.owner)
        return len(now) == len(self.recorded) and (
            not len(now)
            or not memcmp(items_of(now), items_of(self.recorded), len(now) * sizeof(PyObject*))
        )


@cython.final
cdef class Contents(Check):
    """The elements of an array. Those of one that cannot be written are not read."""

    cdef uint64_t hash

    def __init__(self, cnp.ndarray owner not None, bint frozen):
        self.owner, self.recorded = owner, frozen
        self.hash = hash_layout(owner) if frozen else fingerprint(owner)

    cpdef bint holds(self) except -1:
        cdef cnp.ndarray array = <cnp.ndarray>self.owner
        if self.recorded is True:
            return is_frozen(array) and hash_layout(array) == self.hash
        return fingerprint(array) == self.hash


cdef class Watch:
    """Some checks."""

    def __init__(self, checks):
        self.checks = tuple([<Check?>check for check in checks])

    cpdef bint unchanged(self) except -1:
        """Whether all of them hold."""
        for check in self.checks:
            if not (<Check>check).holds():
                return False
        return True

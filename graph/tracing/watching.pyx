"""Checks that what a function read while it was traced is still the same."""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_GetItem
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t
from libc.string cimport memcmp

from ...runtime.runners cimport items_of
from .fingerprints cimport fingerprint, hash_layout

cdef extern from "Python.h":
    PyObject* PyCell_GET(object cell)

cnp.import_array()

cdef object absent = object()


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

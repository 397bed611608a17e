"""The steps of an executable. Each reads some registers and fills others."""

cimport cython
cimport numpy as cnp
from cpython.ref cimport Py_INCREF, PyObject
from libc.string cimport memcmp, memcpy

from ..runtime.cpu.passes cimport MAX_RANK
from ..runtime.prepared cimport Prepared
from ..runtime.runners cimport items_of
from ..runtime.scalars cimport NumberConverter

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..registry.errors import BackendError

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    # It steals the reference to `descr`.
    object PyArray_NewFromDescr(
        type subtype, cnp.dtype descr, int rank, cnp.npy_intp* shape, cnp.npy_intp* strides,
        void* data, int flags, PyObject* parent,
    )

cdef type ndarray = np.ndarray


cdef class Instruction:
    """What all instructions have.

    Args:
        writes: The register for each output slot, or -1.
        frees: The registers that nothing reads afterwards.
        command: The command to name in an error, or None.
    """

    def __init__(self, writes, frees, command):
        self.writes, self.frees, self.command = tuple(writes), tuple(frees), command

    cdef int run(self, list registers) except -1:
        raise NotImplementedError


@cython.final
cdef class RunKernel(Instruction):
    """A prepared call whose positions are registers. It `reuses` if any output is in one."""

    cdef Prepared prepared
    cdef bint reuses

    def __init__(self, Prepared prepared not None, bint reuses, writes, frees, command):
        Instruction.__init__(self, writes, frees, command)
        self.prepared, self.reuses = prepared, reuses

    cdef int run(self, list registers) except -1:
        cdef PyObject** held = items_of(registers)
        cdef PyObject** given = held if self.reuses else NULL
        cdef Py_ssize_t slot, register
        if len(self.writes) == 1:
            registers[<Py_ssize_t>self.writes[0]] = self.prepared.run_for_one(held, given)
            return 0
        results = self.prepared.run(held, given)
        for slot in range(len(self.writes)):
            register = self.writes[slot]
            if register >= 0:
                registers[register] = results[slot]
        return 0


cdef class ConvertNumber(Instruction):
    """Turns the Python number or the 0-d array in the register `source` into another type."""

    def __init__(self, NumberConverter converter not None, source, writes, frees, command):
        Instruction.__init__(self, writes, frees, command)
        self.converter, self.source = converter, source

    cdef object number(self, list registers):
        number = registers[self.source]
        if cnp.PyArray_Check(number):
            return cnp.PyArray_GETITEM(number, cnp.PyArray_DATA(number))
        return number

    cdef int run(self, list registers) except -1:
        registers[<Py_ssize_t>self.writes[0]] = self.converter.convert(self.number(registers))
        return 0


@cython.final
cdef class TakeView(Instruction):
    """Calls `view(array, **params)` on the register `source`, or `copy` if that gives None.

    A view's strides and offset follow from those of its base, so the last ones are remembered.
    """

    cdef object view
    cdef dict params
    cdef Py_ssize_t source
    cdef tuple shape
    cdef RunKernel copy
    cdef bint remembers
    cdef Py_ssize_t offset
    cdef int flags
    cdef cnp.npy_intp base_strides[MAX_RANK]
    cdef cnp.npy_intp sizes[MAX_RANK]
    cdef cnp.npy_intp strides[MAX_RANK]

    def __init__(self, view, params, source, shape, RunKernel copy not None):
        Instruction.__init__(self, copy.writes, copy.frees, copy.command)
        self.view, self.params, self.source = view, dict(params), source
        self.shape, self.copy = tuple(shape), copy

    cdef int run(self, list registers) except -1:
        cdef cnp.ndarray base = registers[self.source]
        cdef size_t size = cnp.PyArray_NDIM(base) * sizeof(cnp.npy_intp)
        if self.remembers and not memcmp(self.base_strides, cnp.PyArray_STRIDES(base), size):
            result = self.like_the_last(base)
        else:
            result = self.view(base, **self.params)
            if result is None:
                return self.copy.run(registers)
            self.remember(base, result)
        registers[<Py_ssize_t>self.writes[0]] = result
        return 0

    cdef object like_the_last(self, cnp.ndarray base):
        cdef cnp.dtype dtype = base.descr
        Py_INCREF(dtype)
        result = PyArray_NewFromDescr(
            ndarray, dtype, len(self.shape), self.sizes, self.strides,
            cnp.PyArray_BYTES(base) + self.offset, cnp.PyArray_FLAGS(base) & self.flags, NULL,
        )
        cnp.set_array_base(result, base)
        return result

    cdef int remember(self, cnp.ndarray base, result) except -1:
        if type(result) is not ndarray or (result.shape, result.dtype) != (self.shape, base.dtype):
            raise BackendError(f"its view must be a {base.dtype} array of shape {self.shape}")
        (low, high), (base_low, base_high) = byte_bounds(result), byte_bounds(base)
        if not result.size or low < base_low or high > base_high:
            return 0
        # No Python runs from here on, so another thread never sees half of this.
        cdef cnp.ndarray view = result
        cdef size_t word = sizeof(cnp.npy_intp)
        memcpy(self.base_strides, cnp.PyArray_STRIDES(base), cnp.PyArray_NDIM(base) * word)
        memcpy(self.sizes, cnp.PyArray_DIMS(view), cnp.PyArray_NDIM(view) * word)
        memcpy(self.strides, cnp.PyArray_STRIDES(view), cnp.PyArray_NDIM(view) * word)
        self.offset = cnp.PyArray_BYTES(view) - cnp.PyArray_BYTES(base)
        self.flags = cnp.PyArray_FLAGS(view) & cnp.NPY_ARRAY_WRITEABLE
        self.remembers = True
        return 0

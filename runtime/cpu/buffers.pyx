"""Memory for results: aligned, and reused from a bounded cache, since fresh pages are slow.

The GIL guards the cache. A block returns to it only when its `Buffer` dies, which is after the
last array that points into it. The cache and the live blocks together hold at most twice the most
that was alive at once, so results of ever new sizes do not pile up.
"""

import os

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport Py_INCREF, PyTypeObject
from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memmove

from .primitives cimport CACHE_LINE

import numpy as np

from ...registry.errors import ArgumentError, LimitError, OutOfMemoryError
from .limits import usable_memory

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(
        PyTypeObject*, void* stolen_dtype, int, Py_ssize_t*, Py_ssize_t*, void*, int, void*
    )

cdef extern from "Python.h":
    int PyTraceMalloc_Track(unsigned int domain, uintptr_t address, size_t size)
    int PyTraceMalloc_Untrack(unsigned int domain, uintptr_t address)

cdef extern from *:
    """
    #include <sys/mman.h>
    #ifdef MADV_HUGEPAGE
    #define nnc_ask_for_huge_pages(address, size) madvise(address, size, MADV_HUGEPAGE)
    #else
    #define nnc_ask_for_huge_pages(address, size) ((void)0)
    #endif
    """
    void ask_for_huge_pages "nnc_ask_for_huge_pages"(void* address, size_t size)

cdef extern from *:
    bint multiply_overflows "__builtin_mul_overflow"(Py_ssize_t, Py_ssize_t, Py_ssize_t*)

cdef enum:
    SMALLEST_CACHED = 512  # below this, Python's own allocator is quicker
    PAGE = 4096
    HUGE_PAGES_FROM = 4 << 20
    MOST_BLOCKS = 128
    ALWAYS_KEPT = 4 << 20
    TRACE_DOMAIN = 0x6e6e63

cdef struct Block:
    void* memory
    size_t size

cdef Block cached[MOST_BLOCKS]  # the oldest first
cdef int cached_count = 0
cdef size_t cached_bytes = 0
cdef size_t cache_limit = 0
cdef size_t live_bytes = 0
cdef size_t most_live_bytes = 0


@cython.final
@cython.freelist(16)
cdef class Buffer:
    """Owns the memory of one result."""

    cdef Block block

    def __dealloc__(self):
        if self.block.size < SMALLEST_CACHED:
            PyMem_Free(self.block.memory)
        elif self.block.memory:
            PyTraceMalloc_Untrack(TRACE_DOMAIN, <uintptr_t>self.block.memory)
            release(self.block)

    def __getbuffer__(self, Py_buffer* view, int flags):
        # NumPy asks for this before it lets an array be made writable again.
        PyBuffer_FillInfo(view, self, self.block.memory, self.block.size, False, flags)


cdef Block remove(int index) noexcept:
    global cached_count, cached_bytes
    cdef Block block = cached[index]
    cached_count -= 1
    cached_bytes -= block.size
    memmove(cached + index, cached + index + 1, (cached_count - index) * sizeof(Block))
    return block


cdef void release(Block block) noexcept:
    global cached_count, cached_bytes, live_bytes
    live_bytes -= block.size
    if block.size > cache_limit:
        free(block.memory)
        return
    while cached_count == MOST_BLOCKS or cached_bytes + block.size > cache_limit:
        free(remove(0).memory)
    cached[cached_count] = block
    cached_count += 1
    cached_bytes += block.size


cdef Block acquire(size_t needed) noexcept:
    global live_bytes, most_live_bytes
    cdef Block block = reuse_or_allocate(needed)
    if block.memory:
        live_bytes += block.size
        most_live_bytes = max(most_live_bytes, live_bytes)
    return block


cdef Block reuse_or_allocate(size_t needed) noexcept:
    cdef Block block
    cdef int index
    cdef uintptr_t first_page
    cdef size_t live = live_bytes + needed
    for index in range(cached_count - 1, -1, -1):
        if needed <= cached[index].size <= needed + needed // 4:
            return remove(index)
    while cached_bytes > max(2 * max(most_live_bytes, live) - live, <size_t>ALWAYS_KEPT):
        free(remove(0).memory)
    block.size = needed
    block.memory = malloc(needed)
    if not block.memory:
        while cached_count:
            free(remove(0).memory)
        block.memory = malloc(needed)
    if block.memory and needed >= HUGE_PAGES_FROM:
        first_page = <uintptr_t>block.memory & ~<uintptr_t>(PAGE - 1)
        ask_for_huge_pages(<void*>first_page, needed)
    return block


cdef object new_array(cnp.dtype dtype, int rank, Py_ssize_t* shape, Py_ssize_t* strides):
    """An uninitialised dense array. NULL `strides` means C order."""
    cdef Py_ssize_t size = dtype.itemsize
    cdef bint too_large = False, empty = False
    cdef int axis
    cdef Buffer owner = Buffer.__new__(Buffer)
    cdef uintptr_t data
    for axis in range(rank):
        empty |= shape[axis] == 0
        too_large |= multiply_overflows(size, max(shape[axis], 1), &size)
    if too_large:
        data = 0
    elif empty or size < SMALLEST_CACHED:
        owner.block.size = 1 if empty else size
        owner.block.memory = PyMem_Malloc(owner.block.size)
        data = <uintptr_t>owner.block.memory
    else:
        owner.block = acquire(<size_t>size + CACHE_LINE)
        data = (<uintptr_t>owner.block.memory + CACHE_LINE - 1) & ~<uintptr_t>(CACHE_LINE - 1)
        if data:
            PyTraceMalloc_Track(TRACE_DOMAIN, <uintptr_t>owner.block.memory, size)
    if not data:
        wanted = tuple([shape[axis] for axis in range(rank)])
        raise OutOfMemoryError(f"an array of {dtype} and shape {wanted} does not fit in memory")
    Py_INCREF(dtype)
    array = PyArray_NewFromDescr(
        &PyArray_Type, <void*>dtype, rank, shape, strides, <void*>data,
        cnp.NPY_ARRAY_WRITEABLE, NULL,
    )
    cnp.set_array_base(<cnp.ndarray>array, owner)
    return array


def empty(shape, dtype):
    """An uninitialised array in C order, from the cache."""
    cdef Py_ssize_t sizes[64]
    cdef int axis
    if len(shape) > 64:
        raise LimitError(f"rank {len(shape)} is past the limit of 64")
    for axis in range(len(shape)):
        sizes[axis] = shape[axis]
    return new_array(np.dtype(dtype), len(shape), sizes, NULL)


def empty_cache() -> None:
    """Free the memory that nnc keeps from results that are no longer referenced."""
    global most_live_bytes
    most_live_bytes = live_bytes
    while cached_count:
        free(remove(0).memory)


def cache_usage() -> tuple[int, int]:
    """The bytes that the cache holds, and the most that it may."""
    return cached_bytes, cache_limit


def _default_limit():
    megabytes = os.environ.get("NNC_CACHE_MB", "").strip()
    memory = usable_memory()
    if not megabytes:
        return min(1 << 30, memory // 16)
    if not megabytes.isdecimal():
        raise ArgumentError(f"NNC_CACHE_MB is {megabytes!r}, but must be a whole number")
    return min(int(megabytes) << 20, memory)


cache_limit = _default_limit()

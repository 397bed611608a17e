"""A 64-bit hash of an array, which notices a change without keeping a copy."""

cimport numpy as cnp
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from ...runtime.cpu.threads cimport launch, workers_for

cdef extern from *:
    ctypedef unsigned long long uint128_t "unsigned __int128"

cnp.import_array()

cdef enum:
    LANES = 4
    STRIPE = 16 * LANES
    BYTES_PER_PART = 1 << 17
    MOST_PARTS = 256

# The first fractional bits of pi. Any words that data is unlikely to hold would do.
cdef uint64_t FIRST_SALT = 0x243f6a8885a308d3ULL
cdef uint64_t SECOND_SALT = 0x13198a2e03707345ULL

cdef struct Job:
    const char* data
    int rank                 # of the axes that are walked; 0 if all bytes lie together
    cnp.npy_intp* shape
    cnp.npy_intp* strides
    Py_ssize_t run           # the bytes that lie together at each position of those axes
    Py_ssize_t parts
    uint64_t hashes[MOST_PARTS]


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


cdef void hash_part(void* shared, Py_ssize_t part, int worker) noexcept nogil:
    """A part is a range of the first axis, or of the bytes."""
    cdef Job* job = <Job*>shared
    cdef Py_ssize_t index, length = (job.shape[0] if job.strides[0] else 1) if job.rank else job.run
    cdef Py_ssize_t first = length * part // job.parts, last = length * (part + 1) // job.parts
    cdef uint64_t state = 0
    if not job.rank:
        state = hash_bytes(state, job.data + first, last - first)
    for index in range(first, last if job.rank else first):
        state = hash_axes(
            state, job.data + index * job.strides[0], job.rank - 1, job.shape + 1, job.strides + 1,
            job.run,
        )
    job.hashes[part] = state


cpdef uint64_t fingerprint(cnp.ndarray array) except? 0:
    """A hash of an array's type, layout and bytes. It does not depend on the thread count."""
    cdef Job job
    cdef uint64_t state = hash_layout(array)
    cdef Py_ssize_t part, size = cnp.PyArray_NBYTES(array)
    job.data, job.rank = cnp.PyArray_BYTES(array), cnp.PyArray_NDIM(array)
    job.shape, job.strides = cnp.PyArray_DIMS(array), cnp.PyArray_STRIDES(array)
    job.run = cnp.PyArray_ITEMSIZE(array)
    if not size or cnp.PyArray_ISONESEGMENT(array):
        job.rank, job.run = 0, size
    while job.rank and job.strides[job.rank - 1] == job.run:
        job.rank, job.run = job.rank - 1, job.run * job.shape[job.rank - 1]
    job.parts = min(size // BYTES_PER_PART, MOST_PARTS)
    if job.parts < 2:
        return hash_axes(state, job.data, job.rank, job.shape, job.strides, job.run)
    launch(hash_part, &job, job.parts, workers_for(size, True), size)
    for part in range(job.parts):
        state = mix(state, job.hashes[part], 0)
    return state

"""Where the elements of an operand lie, when several axes count as one."""

from .blocks cimport Encoding, Offsets

# The roles of axes.
cdef enum:
    BATCH
    ROWS
    COLUMNS
    DEPTH
    ROLES

cdef enum:
    # Axes of size 1 are left out, so a result has fewer than 64. A sum has at most 4 more.
    MOST_AXES = 64 + 4

# The axes of one role in one operand, the outermost first. There is at least one.
cdef struct Walk:
    int last
    Py_ssize_t* sizes
    Py_ssize_t* strides

cdef struct Operand:
    char* data
    Encoding encoding
    Walk walks[ROLES]


cdef inline Py_ssize_t run_of(Walk* walk) noexcept nogil:
    return walk.sizes[walk.last]


cdef inline Py_ssize_t stride_of(Walk* walk) noexcept nogil:
    return walk.strides[walk.last]


cdef inline bint stands_still(Walk* walk) noexcept nogil:
    return not walk.last and not walk.strides[0]


cdef inline void start_walk(Walk* walk, Py_ssize_t* sizes, Py_ssize_t* strides) noexcept nogil:
    walk.last, walk.sizes, walk.strides = 0, sizes, strides
    sizes[0], strides[0] = 1, 0


cdef inline void add_inner_axis(Walk* walk, Py_ssize_t size, Py_ssize_t stride) noexcept nogil:
    """It merges with the axis before it where it can."""
    if run_of(walk) != 1 and stride_of(walk) != size * stride:
        walk.last += 1
        walk.sizes[walk.last] = 1
    walk.sizes[walk.last] *= size
    walk.strides[walk.last] = stride


cdef inline Py_ssize_t offset_of(Walk* walk, Py_ssize_t position) noexcept nogil:
    cdef Py_ssize_t offset = 0
    cdef int axis
    for axis in range(walk.last, 0, -1):
        offset += position % walk.sizes[axis] * walk.strides[axis]
        position //= walk.sizes[axis]
    return offset + position * walk.strides[0]


cdef inline void find_offsets(
    Offsets* offsets, Walk* walk, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    """List `count` positions from `first`, unless `offsets` has these already."""
    cdef Py_ssize_t[MOST_AXES] index
    cdef Py_ssize_t* listed = offsets.bytes
    cdef Py_ssize_t stride = stride_of(walk), done = 0, offset, length, i
    cdef int axis, last = walk.last
    if offsets.first == first and offsets.count == count:
        return
    offsets.first, offsets.count, offsets.run, offsets.stride = first, count, run_of(walk), stride
    offset = offset_of(walk, first)
    for axis in range(last, 0, -1):
        index[axis], first = first % walk.sizes[axis], first // walk.sizes[axis]
    index[0] = first
    offsets.first_run = length = offsets.run - index[last]
    while True:
        for i in range(min(length, count - done)):
            listed[done + i] = offset + i * stride
        done += length
        if done >= count:
            return
        offset -= (offsets.run - length) * stride
        length, axis = offsets.run, last - 1
        while index[axis] == walk.sizes[axis] - 1:
            offset -= index[axis] * walk.strides[axis]
            index[axis] = 0
            axis -= 1
        index[axis] += 1
        offset += walk.strides[axis]

# What every module of generated loops starts with. Its routines describe a loop's inputs and outputs
# by a digit for each: the size of an element, or 0 for a parameter.

from libc.math cimport (
    INFINITY, NAN, copysign, copysignf, fabs, fabsf, floor, floorf, fma, fmaf, fmod, fmodf, rint,
    rintf, sqrt, sqrtf,
)
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.string cimport memcpy, memset

from nnc.runtime.cpu.halves cimport (
    bfloat_of_float, float_of_bfloat, float_of_half, floats_of_halves, half_of_float,
    halves_of_floats,
)
from nnc.runtime.cpu.loops cimport Block, loop_t, publish
from nnc.runtime.cpu.primitives cimport (
    bits_of_double, bits_of_float, double_of_bits, float_of_bits,
)

# No output of a loop overlaps anything, and saying so saves the compiler a check for each pair.
cdef extern from *:
    ctypedef float* float_array "float* __restrict"
    ctypedef double* double_array "double* __restrict"
    ctypedef int8_t* int8_t_array "int8_t* __restrict"
    ctypedef int16_t* int16_t_array "int16_t* __restrict"
    ctypedef int32_t* int32_t_array "int32_t* __restrict"
    ctypedef int64_t* int64_t_array "int64_t* __restrict"
    ctypedef uint8_t* uint8_t_array "uint8_t* __restrict"
    ctypedef uint16_t* uint16_t_array "uint16_t* __restrict"
    ctypedef uint32_t* uint32_t_array "uint32_t* __restrict"
    ctypedef uint64_t* uint64_t_array "uint64_t* __restrict"

cdef enum:
    GROUP = 16          # the float16 values that are converted together
    MOST_ARRAYS = 20    # the inputs and outputs of one loop
    STRETCH = 256       # the elements that are tested or staged at a time
    BATCH = 64          # the scattered elements that are redone at a time

LOOPS = {}


cdef inline bint none_set(uint32_t* flags) noexcept nogil:
    cdef uint32_t found = 0
    cdef int i
    for i in range(GROUP):
        found |= flags[i]
    return not found


cdef inline int size_of(const char* sizes, int array) noexcept nogil:
    return sizes[array] - ord("0")


cdef int point_at(char** moved, char** arrays, const char* sizes, Py_ssize_t start) noexcept nogil:
    """Point at element `start` of each array, and return how many arrays there are."""
    cdef int array = 0
    while sizes[array]:
        moved[array] = arrays[array] + start * size_of(sizes, array)
        array += 1
    return array


cdef inline void copy_element(
    char* target, Py_ssize_t place, char* source, Py_ssize_t index, int size
) noexcept nogil:
    if size == 4:
        memcpy(target + 4 * place, source + 4 * index, 4)
    elif size == 8:
        memcpy(target + 8 * place, source + 8 * index, 8)
    else:
        memcpy(target + size * place, source + size * index, size)


cdef void redo_batch(
    loop_t full_range, const char* input_sizes, const char* output_sizes, char** inputs,
    char** outputs, Py_ssize_t* places, Py_ssize_t count,
) noexcept nogil:
    """Gather some elements, run the full-range form on them, and put the results back."""
    cdef uint64_t rows[MOST_ARRAYS][BATCH]
    cdef char* gathered[MOST_ARRAYS]
    cdef int array, size, input_count = point_at(gathered, inputs, input_sizes, 0)
    cdef char** results = gathered + input_count
    cdef int output_count = point_at(results, outputs, output_sizes, 0)
    # Whole vectors are quicker than a scalar tail, so the last element fills them up.
    cdef Block block = Block((count + GROUP - 1) // GROUP * GROUP, 0)
    cdef Py_ssize_t i
    for array in range(input_count):
        size = size_of(input_sizes, array)
        if size:
            gathered[array] = <char*>rows[array]
            for i in range(block.length):
                copy_element(gathered[array], i, inputs[array], places[min(i, count - 1)], size)
    for array in range(output_count):
        results[array] = <char*>rows[input_count + array]
    full_range(&block, gathered, results)
    for array in range(output_count):
        for i in range(count):
            copy_element(outputs[array], places[i], results[array], i, size_of(output_sizes, array))


cdef void redo(
    loop_t test, loop_t full_range, const char* input_sizes, const char* output_sizes,
    Block* block, char** inputs, char** outputs,
) noexcept nogil:
    """After the fast form, run the full-range form on the elements that fail its test."""
    cdef uint8_t passed[STRETCH]
    cdef Py_ssize_t places[STRETCH + BATCH]
    cdef char* moved[MOST_ARRAYS]
    cdef char* marks = <char*>passed
    cdef Block part = Block(0, 0)
    cdef Py_ssize_t start = 0, waiting = 0, found, eighth, i
    cdef uint64_t eight = 0
    cdef int input_count
    while start < block.length:
        part.length = min(<Py_ssize_t>STRETCH, block.length - start)
        input_count = point_at(moved, inputs, input_sizes, start)
        test(&part, moved, &marks)
        found = waiting
        for eighth in range((part.length + 7) // 8):
            if 8 * eighth + 8 <= part.length:
                memcpy(&eight, marks + 8 * eighth, 8)
                if eight == 0x0101010101010101ULL:
                    continue
            for i in range(8 * eighth, min(8 * eighth + 8, part.length)):
                places[found] = start + i
                found += not passed[i]
        if 4 * (found - waiting) > part.length:  # so many that gathering them would cost more
            point_at(moved + input_count, outputs, output_sizes, start)
            full_range(&part, moved, moved + input_count)
        else:
            waiting = found
        start += part.length
        while waiting >= BATCH or (waiting and start == block.length):
            found = min(waiting, <Py_ssize_t>BATCH)
            waiting -= found
            redo_batch(
                full_range, input_sizes, output_sizes, inputs, outputs, places + waiting, found
            )


cdef void stage_halves(
    loop_t in_float32, bint is_bfloat, const char* input_sizes, const char* output_sizes,
    Block* block, char** inputs, char** outputs,
) noexcept nogil:
    """Run a float32 loop on 16-bit floats, which are widened and rounded a stretch at a time."""
    cdef float wide[MOST_ARRAYS][STRETCH]
    cdef char* stored[MOST_ARRAYS]
    cdef char* staged[MOST_ARRAYS]
    cdef Block part = Block(0, 0)
    cdef Py_ssize_t start = 0, i
    cdef int array, input_count, count
    cdef bint is_half[MOST_ARRAYS]
    cdef uint16_t* halves
    while start < block.length:
        part.length = min(<Py_ssize_t>STRETCH, block.length - start)
        input_count = point_at(stored, inputs, input_sizes, start)
        count = input_count + point_at(stored + input_count, outputs, output_sizes, start)
        for array in range(count):
            is_half[array] = 2 == (
                size_of(input_sizes, array) if array < input_count
                else size_of(output_sizes, array - input_count)
            )
            staged[array] = <char*>wide[array] if is_half[array] else stored[array]
        for array in range(input_count):
            halves = <uint16_t*>stored[array]
            if is_half[array] and is_bfloat:
                for i in range(part.length):
                    wide[array][i] = float_of_bfloat(halves[i])
            elif is_half[array]:
                floats_of_halves(wide[array], halves, part.length)
        in_float32(&part, staged, staged + input_count)
        for array in range(input_count, count):
            halves = <uint16_t*>stored[array]
            if is_half[array] and is_bfloat:
                for i in range(part.length):
                    halves[i] = bfloat_of_float(wide[array][i])
            elif is_half[array]:
                halves_of_floats(halves, wide[array], part.length)
        start += part.length

"""Python numbers as 0-d arrays."""

cimport numpy as cnp
from libc.math cimport INFINITY, ldexp
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from .cpu.buffers cimport new_array
from .cpu.loops cimport Block, Loop
from .cpu.primitives cimport bits_of_double, enter_default_mode, restore_mode

import numpy as np

from ..registry.dtypes import FLOATS
from ..registry.errors import NumberRangeError
from .cpu.levels import CPU
from .cpu.listing import conversion
from .tensors import NUMPY_DTYPES

cnp.import_array()

cdef union Cell:
    double real
    uint64_t whole


_NARROW_FLOATS = ("float16", "bfloat16", "float32")


cdef inline bint lies_between(double number, double zero, double infinity) noexcept:
    # As bits, since a flush-to-zero mode would compare a subnormal number as 0.
    cdef uint64_t size = <uint64_t>bits_of_double(number) << 1 >> 1
    return (
        <uint64_t>bits_of_double(zero) < size < <uint64_t>bits_of_double(infinity)
        or not size or size >= <uint64_t>bits_of_double(INFINITY)
    )


cpdef int range_class(number) except -1:
    """In how many of float16, bfloat16 and float32, in that order, it turns into inf or 0."""
    cdef double real
    try:
        real = number
    except OverflowError:
        return 3
    if lies_between(real, ldexp(1, -25), 65520):
        return 0
    if lies_between(real, ldexp(1, -134), ldexp(511, 119)):
        return 1
    return 2 if lies_between(real, ldexp(1, -150), ldexp(33554431, 103)) else 3


def widened(call, numbers):
    """`call`, with a wider type for those `{slot: number}` that would turn into inf or 0.

    So too for an integer that is compared with a type which cannot hold it, as in `pixels < 256`.
    """
    dtypes = call.input_dtypes()
    lost = [
        slot for slot, number in numbers.items()
        if not NumberConverter(dtypes[slot], str).fits(number)
        and (dtypes[slot] in FLOATS or call.is_predicate)
    ]
    if not lost:
        return call
    call = call._replace(wide=call.wide | sum([1 << slot for slot in lost]))
    dtypes = call.input_dtypes()
    for slot in lost:
        if dtypes[slot] in _NARROW_FLOATS[:range_class(numbers[slot])]:
            raise _range_error(call.inputs.label(slot), numbers[slot], dtypes[slot])
    return call


def _range_error(label, number, dtype):
    bits = number.bit_length() if isinstance(number, int) else 0
    shown = number if bits < 200 else f"of {bits} bits"
    return NumberRangeError(f"{label}: the number {shown} does not fit {dtype}")


cdef class NumberConverter:
    """Turns a number into a 0-d array of `dtype`. `label` names it in an error."""

    def __init__(self, dtype, label):
        self.dtype, self.label = NUMPY_DTYPES[dtype], label
        self.is_float = dtype in FLOATS
        self.widest_class = _NARROW_FLOATS.index(dtype) if dtype in _NARROW_FLOATS else 3
        source = "float64" if self.is_float else "uint64"
        self.casts = conversion(CPU, source, dtype)
        if dtype == "bool":
            self.lowest, self.highest = 0, 1
        elif not self.is_float:
            limits = np.iinfo(dtype)
            self.lowest, self.highest = limits.min, limits.max

    def __call__(self, number):
        return self.convert(number)

    cpdef bint fits(self, number) except -1:
        """False for a finite number that would turn into inf or 0, or wrap."""
        if not self.is_float:
            return self.lowest <= number <= self.highest
        return self.widest_class == 3 or range_class(number) <= self.widest_class

    cdef object convert(self, number):
        cdef Cell cells[2]
        cdef char* source = <char*>cells
        cdef char* target = <char*>(cells + 1)
        cdef Block block = Block(1, 0)
        cdef uint64_t mode
        try:
            if self.is_float:
                cells[0].real = number
            elif self.lowest <= number <= self.highest:
                cells[0].whole = <uint64_t><int64_t>number if number < 0 else <uint64_t>number
            else:
                raise OverflowError
        except OverflowError:
            raise _range_error(self.label(), number, self.dtype) from None
        mode = enter_default_mode()
        for loop in self.casts:
            (<Loop>loop).function(&block, &source, &target)
            source, target = target, source
        restore_mode(mode)
        array = new_array(self.dtype, 0, NULL, NULL)
        memcpy(cnp.PyArray_DATA(<cnp.ndarray>array), source, self.dtype.itemsize)
        return array

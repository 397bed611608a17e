"""Python numbers as 0-d arrays."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from .cpu.buffers cimport new_array
from .cpu.loops cimport Block, Loop
from .cpu.primitives cimport enter_default_mode, restore_mode

import numpy as np

from ..registry.dtypes import FLOATS
from ..registry.errors import NumberRangeError
from .cpu.levels import CPU
from .cpu.steps import conversion
from .tensors import NUMPY_DTYPES

cnp.import_array()

cdef union Cell:
    double real
    uint64_t whole


cdef class NumberConverter:
    """Turns a number into a 0-d array of `dtype`. `label` names it in an error."""

    def __init__(self, dtype, label):
        self.dtype, self.label = NUMPY_DTYPES[dtype], label
        self.is_float = dtype in FLOATS
        source = "float64" if self.is_float else "uint64"
        self.casts = tuple([loop for loop, _ in conversion(CPU, source, dtype)])
        if not self.is_float:
            limits = np.iinfo(dtype)
            self.lowest, self.highest = limits.min, limits.max

    def __call__(self, number):
        return self.convert(number)

    cdef object convert(self, number):
        cdef Cell cells[2]
        cdef char* source = <char*>cells
        cdef char* target = <char*>(cells + 1)
        cdef Block block = Block(1, 1, 0, False)
        cdef uint64_t mode
        try:
            if self.is_float:
                cells[0].real = number
            elif self.lowest <= number <= self.highest:
                cells[0].whole = <uint64_t><int64_t>number if number < 0 else <uint64_t>number
            else:
                raise OverflowError
        except OverflowError:
            shown = number if number.bit_length() < 200 else f"of {number.bit_length()} bits"
            raise NumberRangeError(
                f"{self.label()}: the number {shown} does not fit {self.dtype}"
            ) from None
        mode = enter_default_mode()
        for loop in self.casts:
            (<Loop>loop).function(&block, &source, &target)
            source, target = target, source
        restore_mode(mode)
        array = new_array(self.dtype, 0, NULL, NULL)
        memcpy(cnp.PyArray_DATA(<cnp.ndarray>array), source, self.dtype.itemsize)
        return array

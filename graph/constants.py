"""Telling constants apart by their bits.

Comparing floats will not do: 0.0 equals -0.0, NaN differs from itself, and where another library
has told the processor to flush subnormals, they all equal zero and print as zero.
"""

import struct
import zlib
from collections.abc import Hashable
from typing import Any

import numpy as np

from ..registry.dtypes import dtype_name
from ..runtime.tensors import NUMPY_DTYPES, Array

_float_bits = struct.Struct("d").pack


def exact_key(value: Any) -> tuple[Any, ...]:
    """A key that two numbers or parameters share only if they have the same type and bits."""
    if isinstance(value, float):
        return float, _float_bits(value)
    if isinstance(value, tuple):
        return tuple(map(exact_key, value))
    return type(value), value


def array_key(array: Array) -> Hashable:
    """A key that equal arrays in C order share. Others seldom do, which `same_bits` settles."""
    return array.shape, array.dtype, zlib.crc32(_bytes_of(array).data)


def same_bits(first: Array, second: Array) -> bool:
    """Whether two arrays in C order, of one shape and type, hold the same bytes."""
    return np.array_equal(_bytes_of(first), _bytes_of(second))


def frozen_copy(array: Array) -> Array:
    """A read-only copy, in C order and in the machine's byte order."""
    copy = np.array(array, NUMPY_DTYPES[dtype_name(array.dtype)], order="C")
    copy.flags.writeable = False
    return copy


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)

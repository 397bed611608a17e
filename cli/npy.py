"""Reading and writing NumPy's `.npy` files. Nothing is ever unpickled."""

import io
import math
import mmap
import os
import warnings
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from .. import api
from ..registry.specs import as_shape

# Version 3.0 differs from 2.0 only in the field names of structured types, which are refused.
_HEADER_READERS = {
    (1, 0): npy.read_array_header_1_0,
    (2, 0): npy.read_array_header_2_0,
    (3, 0): npy.read_array_header_2_0,
}
_LONGEST_HEADER = 2**16


def read_npy(path: str) -> NDArray[Any]:
    """The read-only array in a file. A regular file is mapped, not copied."""
    data: bytes | mmap.mmap
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size and file.seekable():
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        else:
            data = file.read(npy.MAGIC_LEN)
            data += file.read() if data.startswith(npy.MAGIC_PREFIX) else b""
    try:
        return _array_in(data)
    except api.LimitError as error:
        raise api.LimitError(f"{path}: {error}") from None
    except ValueError as error:
        raise api.FormatError(f"{path}: {error}") from None


def _array_in(data: bytes | mmap.mmap) -> NDArray[Any]:
    header = io.BytesIO(data[:_LONGEST_HEADER])
    if not header.getvalue().startswith(npy.MAGIC_PREFIX):
        raise ValueError("it is no .npy file; numpy.save writes one")
    try:
        with warnings.catch_warnings(action="ignore"):  # of headers that Python 2 wrote
            shape, fortran_order, dtype = _HEADER_READERS[npy.read_magic(header)](header)
    except Exception:  # NumPy passes on whatever Python's own parser raises
        raise ValueError("its header is malformed or cut short") from None
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which nnc never loads")
    if dtype.kind == "V":
        raise ValueError(f"it holds raw records ({dtype}), as bfloat16 becomes in a .npy file")
    as_shape(shape)  # refuses negative sizes, and ranks past the limit
    promised, present = math.prod(shape) * dtype.itemsize, len(data) - header.tell()
    if promised != present:
        raise ValueError(f"its header promises {promised:,} bytes of data, but {present:,} follow")
    return np.ndarray(shape, dtype, data, header.tell(), order="F" if fortran_order else "C")


def write_npy(stream: BinaryIO, array: NDArray[Any]) -> None:
    """As `numpy.save`, which cannot write to a pipe and does not say why a write fell short."""
    npy.write_array_header_1_0(stream, npy.header_data_from_array_1_0(array))
    stream.write(array.ravel(order="A").data)

"""The same values, laid out in memory in other ways."""

from collections.abc import Callable

import numpy as np

from ...runtime.tensors import Array


def _reversed(array: Array) -> Array:
    backwards = (slice(None, None, -1),) * array.ndim + (...,)
    return array[backwards].copy()[backwards]


def _strided(array: Array) -> Array:
    return np.stack([array, np.zeros_like(array), np.zeros_like(array)], -1)[..., 0]


def _unaligned(array: Array) -> Array:
    return np.ndarray(array.shape, array.dtype, bytearray(b"\0" + array.tobytes()), offset=1)


def _swapped(array: Array) -> Array:
    native_only = array.dtype.kind == "V"  # bfloat16
    return array.astype(array.dtype if native_only else array.dtype.newbyteorder())


LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "contiguous": lambda array: array.copy(order="C"),
    "Fortran-ordered": lambda array: array.copy(order="F"),
    "reversed": _reversed,
    "strided": _strided,
    "unaligned": _unaligned,
    "byte-swapped": _swapped,
}
"""Each returns a new, writable array with the shape and values of its argument."""

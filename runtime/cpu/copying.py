"""The engine's conversions, for kernels that are written in Python."""

from functools import cache

from ...scalar.casts import cast
from ...scalar.expression import Builder
from ..runners import Runner
from ..tensors import NUMPY_DTYPES, Array, dtype_of
from .buffers import empty
from .levels import Target
from .listing import Output, assemble, source
from .tiles import TilePass


@cache
def copier(given: str, dtype: str, target: Target) -> Runner:
    """Writes its one input, of type `given`, to its one output, to which it broadcasts."""
    value = cast(source(Builder(), 0, given), dtype)
    return TilePass(assemble(target, [Output(0, value, dtype)]))


def copy_into(output: Array, array: Array, target: Target) -> Array:
    """Write `array`, which broadcasts to `output`."""
    copier(dtype_of(array), dtype_of(output), target)((array,), (output,))
    return output


def as_dense(array: Array, dtype: str, target: Target) -> Array:
    """`array` in C order, aligned and of this native type: itself if it is so already."""
    if array.dtype == NUMPY_DTYPES[dtype] and array.flags.c_contiguous and array.flags.aligned:
        return array
    return copy_into(empty(array.shape, dtype), array, target)

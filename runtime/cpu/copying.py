"""The engine's conversions, for kernels that are written in Python."""

from functools import cache

from ..runners import Runner
from ..tensors import NUMPY_DTYPES, Array, dtype_of
from .buffers import empty
from .levels import Target
from .steps import Output, Steps
from .tiles import TilePass


@cache
def copier(source: str, dtype: str, target: Target) -> Runner:
    """Writes its one input, of type `source`, to its one output, to which it broadcasts."""
    steps = Steps(target)
    return TilePass(steps.finish([Output(0, steps.cast(steps.input(0, source), dtype), dtype)]))


def copy_into(output: Array, source: Array, target: Target) -> Array:
    """Write `source`, which broadcasts to `output`."""
    copier(dtype_of(source), dtype_of(output), target)((source,), (output,))
    return output


def as_dense(array: Array, dtype: str, target: Target) -> Array:
    """`array` in C order, aligned and of this native type: itself if it is so already."""
    if array.dtype == NUMPY_DTYPES[dtype] and array.flags.c_contiguous and array.flags.aligned:
        return array
    return copy_into(empty(array.shape, dtype), array, target)

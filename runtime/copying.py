"""The engine's conversions and sums, for kernels that are written in Python."""

from functools import cache

from nnc.registry.shapes import pad_shape
from nnc.runtime.buffers import empty
from nnc.runtime.levels import Target
from nnc.runtime.runners import Runner
from nnc.runtime.steps import Output, Steps
from nnc.runtime.summing import summing_runner
from nnc.runtime.tensors import DTYPE_NAMES, NUMPY_DTYPES, Array
from nnc.runtime.tiles import TilePass


def dtype_of(array: Array) -> str:
    """The name of an array's element type."""
    return DTYPE_NAMES[array.dtype.num]


@cache
def _copier(source: str, through: str, dtype: str, target: Target) -> Runner:
    steps = Steps(target)
    value = steps.cast(steps.cast(steps.input(0, source), through), dtype)
    return TilePass(steps.finish([Output(0, value, dtype)]))


def copy_into(output: Array, source: Array, target: Target, through: str | None = None) -> Array:
    """Write `source`, which broadcasts to `output`, rounded to the type `through` if given."""
    dtype = dtype_of(output)
    _copier(dtype_of(source), through or dtype, dtype, target)((source,), (output,))
    return output


def as_dense(array: Array, dtype: str, target: Target) -> Array:
    """`array` in C order, aligned and of this native type: itself if it is so already."""
    if array.dtype == NUMPY_DTYPES[dtype] and array.flags.c_contiguous and array.flags.aligned:
        return array
    return copy_into(empty(array.shape, dtype), array, target)


def sum_into(output: Array, source: Array, target: Target) -> Array:
    """Write `source` summed down to the shape of `output`."""
    padded = pad_shape(output.shape, source.ndim)
    summed = sum(1 << axis for axis, size in enumerate(source.shape) if padded[axis] != size)
    if not summed:
        return copy_into(output, source, target)
    steps = Steps(target)
    total = Output(0, steps.input(0, dtype_of(source)), dtype_of(output))
    summing_runner(steps, [total], source.shape, summed)((source,), (output,))
    return output

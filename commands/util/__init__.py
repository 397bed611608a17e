"""Commands that read no values."""

import math
from typing import Any

from ...registry.declare import register_backend, register_command
from ...registry.dtypes import ITEMSIZE, dtype_name
from ...registry.errors import NumberRangeError
from ...registry.inference import SlotSpecs
from ...registry.parameters import Param
from ...registry.rules import Rule, needs
from ...registry.specs import TensorSpec

_SIGNIFICAND_BITS_AND_MAX_EXPONENT = {
    "float16": (11, 16),
    "bfloat16": (8, 128),
    "float32": (24, 128),
    "float64": (53, 1024),
}


def _holds_exactly(dtype: str, count: int) -> bool:
    if dtype in _SIGNIFICAND_BITS_AND_MAX_EXPONENT:
        precision, max_exponent = _SIGNIFICAND_BITS_AND_MAX_EXPONENT[dtype]
        return count.bit_length() <= max_exponent and len(f"{count:b}".rstrip("0")) <= precision
    return count.bit_length() <= 8 * ITEMSIZE[dtype] - dtype.startswith("int")


def _count_spec(inputs: SlotSpecs, outputs: SlotSpecs, dtype: str) -> list[TensorSpec]:
    shape = inputs.required(0).shape
    dtype = outputs[0].dtype if outputs[0] else dtype
    sizes = [size for size in shape if isinstance(size, int)]
    if len(sizes) == len(shape) and not _holds_exactly(dtype, math.prod(sizes)):
        raise NumberRangeError(f"output y is {dtype}, which cannot hold {math.prod(sizes)} exactly")
    return [TensorSpec((), dtype)]


@register_command(
    inputs="x",
    outputs="y",
    params={"dtype": Param(dtype_name, "int64")},
    reads="",
    tensor_auto=_count_spec,
    onnx="Size",
    reference=lambda xp, s, dtype: [xp.asarray(math.prod(s[0].shape))],
    ulp=0,
)
def size_forward() -> None:
    """y = the number of elements of x, 0-d, in `dtype` or in the given output's type."""


@register_backend(size_forward, "cpu")
def _write_size(inputs: Any, outputs: Any, dtype: str) -> None:
    count = math.prod(inputs[0].shape)
    outputs[0][()] = count if outputs[0].dtype.kind in "iu" else float(count)


@register_command(inputs="x*", outputs="y*", reads="", tensor_auto=lambda inputs, outputs: outputs)
def noop_forward() -> Rule:
    """Takes any masks; touches and allocates nothing."""
    return needs(may_give="y*")


@register_backend(noop_forward, "cpu")
def _do_nothing(inputs: Any, outputs: Any) -> None:
    pass

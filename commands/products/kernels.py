"""What the kernels that run as contractions share."""

from collections.abc import Sequence

from ...registry.calls import Call
from ...registry.specs import TensorSpec
from ...runtime.cpu.levels import Target
from ...runtime.kernels import TailoredKernel
from .contraction import MOST_OTHERS, working_type


class ContractionKernel(TailoredKernel):
    """It packs a constant factor once, and runs an epilogue on each tile."""

    def __init__(self, target: Target) -> None:
        self.target = target

    def takes_epilogue(self, call: Call, tensors: Sequence[TensorSpec]) -> bool:
        dtype = call.outputs.required(0).dtype
        alike = all(spec.dtype == dtype == working_type(dtype) for spec in tensors)
        return alike and len(tensors) <= 1 + MOST_OTHERS


def operand_types(call: Call) -> list[str | None]:
    """The types of the two factors, the result and the bias."""
    first, second, bias, *_ = *call.input_dtypes(), None
    return [first, second, call.outputs.required(0).dtype, bias]

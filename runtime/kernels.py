"""Kernels that make their decisions once for each kind of call."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ..registry.calls import Call
from ..registry.specs import TensorSpec
from .cpu.levels import CPU, CPU_REF, Target
from .runners import Runner

if TYPE_CHECKING:
    from .cpu.listing import Listing


class Kernel:
    """A kernel that prepares a `Runner`. A plain function is a kernel too."""

    weak_numbers = False
    """Whether Python numbers reach the runner as float64 or int64, for it to convert."""

    def prepare(self, call: Call, reads: int) -> Runner:
        """A runner for calls like this one, which reads the inputs in the mask `reads`.

        After the slots, the runner gets an input for each of the command's `number_params`: a 0-d
        float64 array if the value is a float, and otherwise None.
        """
        raise NotImplementedError

    def reusable_inputs(self, call: Call, output: int) -> int:
        """The inputs whose very tensor the runner can take as this output."""
        return call.command.reusable_inputs(output, call.arity)

    def reuse_test(self, call: Call, runner: Runner) -> Callable[[int, int], bool]:
        """The same for a runner that it prepared, as `(output slot, input slot) -> bool`."""
        reusable = cache(partial(self.reusable_inputs, call))
        return lambda output, slot: bool(reusable(output) >> slot & 1)


class Epilogue(NamedTuple):
    """An element-wise pass over a kernel's result, which is in slot 0 of its listing."""

    listing: "Listing"
    inputs: Sequence[TensorSpec]
    """The other inputs, which broadcast to the result."""
    outputs: Sequence[TensorSpec]
    """Each has the result's shape, but for leading ones."""


class TailoredKernel(Kernel):
    """A kernel with one output that gains from knowing its place in a program."""

    def takes_epilogue(self, call: Call, tensors: Sequence[TensorSpec]) -> bool:
        """Whether it can run an epilogue that has these other inputs and outputs."""
        return False

    def tailor(self, call: Call, reads: int, constants: int, epilogue: Epilogue | None) -> Runner:
        """As `prepare`, where the inputs in the mask `constants` are the same in every run.

        An epilogue's other inputs follow the slots, and its outputs take the result's place.
        """
        raise NotImplementedError

    def prepare(self, call: Call, reads: int) -> Runner:
        return self.tailor(call, reads, 0, None)


class Builds:
    """A kernel for each of the two CPU backends, from `make(*args, target)`."""

    def __init__(self, make: Callable[..., Any], *args: Any) -> None:
        build: Callable[[Target], Any] = partial(make, *args)
        self.cpu = build(CPU)
        self.cpu_ref = build(CPU_REF)

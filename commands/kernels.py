"""What the kernels of several families share."""

from collections.abc import Callable, Sequence
from typing import Any

from ..registry.calls import Call
from ..runtime.cpu.formula import FormulaKernel
from ..runtime.cpu.levels import Target
from ..runtime.kernels import Builds, Kernel
from ..runtime.runners import Runner
from ..scalar.primitives import Scalar

Prepare = Callable[[Call, Target], Runner]


class _Prepared(Kernel):
    def __init__(self, function: Prepare, target: Target) -> None:
        self.function = function
        self.target = target

    def prepare(self, call: Call, reads: int) -> Runner:
        return self.function(call, self.target)


def prepared_by(function: Prepare) -> Builds:
    """A decorator that makes both CPU kernels from a function which prepares their runners."""
    return Builds(_Prepared, function)


class IdentityKernel(FormulaKernel):
    """Gives its first input, stretched or reduced to the output. It fuses as any formula does."""

    def evaluate(self, call: Call, operands: Sequence[Scalar | None], params: Any) -> Any:
        return operands[0]

"""What the kernels of several families share."""

from collections.abc import Callable

from ..registry.calls import Call
from ..runtime.cpu.levels import Target
from ..runtime.kernels import Builds, Kernel
from ..runtime.runners import Runner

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

"""What the passes ask of a device, and which device a call's tensors are on."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from ...registry.errors import BackendError
from ...registry.specs import TensorSpec
from ...runtime.runners import Runner
from ...runtime.tensors import device_of
from ..nodes import Computation, Node
from ..operations import Fused, Sized, Sweep
from .cpu import Cpu


class Device(Protocol):
    """The backend that compiles graphs for one kind of device."""

    def sweeps(self, operation: Sized) -> Sequence[Sweep]:
        """The sweeps that give an operation's outputs. There are none if it does not fuse."""

    def runs_by_rows(self, operation: Fused, rows: int) -> bool:
        """Whether a fused pass, cut into this many rows, can be a member of a `Rows` node."""

    def tailors(self, operation: Sized) -> bool:
        """Whether an operation's kernel can be `Tailored`."""

    def takes_epilogue(self, kernel: Node, tensors: Sequence[TensorSpec]) -> bool:
        """Whether such a kernel can run an epilogue that has these other inputs and outputs."""

    def runner(self, node: Node, computation: Computation) -> Runner:
        """The runner of a fused node, or of one that its kernel runs."""

    def reusable_inputs(self, node: Node) -> Callable[[int], int]:
        """For each output slot of such a node, the mask of the inputs that it may overwrite."""


DEVICES: dict[str, Device] = {"cpu": Cpu()}


def device_for(tensors: Iterable[Any]) -> Device:
    """The backend of the device that holds some tensors."""
    name = device_of(tensors)
    if name not in DEVICES:
        raise BackendError(f"no backend runs programs on {name}")
    return DEVICES[name]

"""What the passes ask of a device, and which device a call's tensors are on."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from ...registry.errors import BackendError
from ...runtime.runners import Runner
from ..nodes import Computation, Node
from ..operations import Fused, Sized, Sweep
from .cpu import Cpu


class Device(Protocol):
    """The backend that compiles graphs for one kind of device."""

    def sweeps(self, operation: Sized) -> Sequence[Sweep]:
        """The sweeps that give an operation's outputs. There are none if it does not fuse."""

    def runs_by_rows(self, operation: Fused, rows: int) -> bool:
        """Whether a fused pass, cut into this many rows, can be a member of a `Rows` node."""

    def runner(self, node: Node, computation: Computation) -> Runner:
        """The runner of a fused node, or of one that its kernel runs."""

    def reusable_inputs(self, node: Node) -> Callable[[int], int]:
        """For each output slot of such a node, the mask of the inputs that it may overwrite."""


DEVICES: dict[str, Device] = {"cpu": Cpu()}
"""The first one serves a call that has no tensors."""


def device_of(tensors: Iterable[Any]) -> Device:
    """The device that holds some tensors. Specs, numbers and None are on every device."""
    names = {str(tensor.device) for tensor in tensors if hasattr(tensor, "device")}
    name, *others = sorted(names) or DEVICES
    if names and others:
        raise BackendError(f"the inputs are on several devices: {', '.join(sorted(names))}")
    if name not in DEVICES:
        raise BackendError(f"no backend runs programs on {name!r}")
    return DEVICES[name]

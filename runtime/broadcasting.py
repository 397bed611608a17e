"""Does the broadcasting and the gradient sums for an element-wise kernel written in Python."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from ..registry.catalog import builtin
from ..registry.specs import TensorSpec
from .cpu.buffers import empty
from .dispatch import execute
from .runners import check_returned


def run_broadcast(
    kernel: Callable[..., Any], inputs: Sequence[Any], outputs: Sequence[Any], /, **params: Any
) -> None:
    """Call a kernel with every slot in one shape, then sum each gradient down to its own."""
    shape = np.broadcast_shapes(*(slot.shape for slot in (*inputs, *outputs) if slot is not None))
    full = tuple(
        output if output is None or output.shape == shape else empty(shape, output.dtype.name)
        for output in outputs
    )
    returned = kernel(tuple(_stretched(slot, shape) for slot in inputs), full, **params)
    if returned is not None:
        check_returned(returned, full)
    for output, terms in zip(outputs, full, strict=True):
        if output is not terms:
            execute(builtin("ewsum_backward"), [terms], [output])


def _stretched(slot: Any, shape: tuple[int, ...]) -> Any:
    if slot is None or slot.shape == shape:
        return slot
    if isinstance(slot, TensorSpec):
        return attrs.evolve(slot, shape=shape)
    return np.broadcast_to(slot, shape)

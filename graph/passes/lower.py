"""Decides how each node runs: as sweeps that can fuse, as a view, or by its kernel."""

import math
from collections.abc import Sequence
from functools import cache, partial

import attrs
import numpy as np

from ...runtime.tensors import NUMPY_DTYPES
from ..devices import Device
from ..nodes import Computation, Node, Operation
from ..operations import Sized, View, sizes_of


def lower(computation: Computation, device: Device) -> Computation:
    """A node whose outputs are reduced over different axes becomes a sweep for each set of axes."""
    lowered = cache(partial(lower_operation, device=device))
    nodes: list[Node] = []
    for node in computation.nodes:
        if parts := lowered(node.operation):
            nodes += [part.node(node.inputs, node.outputs) for part in parts]
        else:
            nodes.append(node)
    return attrs.evolve(computation, nodes=tuple(nodes))


def lower_operation(operation: Operation, device: Device) -> Sequence[Sized]:
    """The sweeps or the view that do an operation's work. There are none if its kernel does."""
    if type(operation) is not Sized:
        return []
    if sweeps := device.sweeps(operation):
        return sweeps
    if operation.command.view and operation.reads == operation.output_mask == 1:
        return [View.of(operation.call, 1, is_reshape=_is_reshape(operation))]
    return []


def _is_reshape(operation: Sized) -> bool:
    """Whether the view of a dense array is that whole array, in order. No memory is touched."""
    source, result = operation.call.inputs.required(0), operation.call.outputs.required(0)
    if math.prod(source.shape) != math.prod(result.shape) or source.dtype != result.dtype:
        return False
    try:
        dense = np.empty(sizes_of(source), NUMPY_DTYPES[source.dtype])
    except (MemoryError, ValueError):  # only a broadcast can be this large
        return False
    view = operation.command.view and operation.command.view(dense, **operation.params)
    if view is None or view.shape != result.shape:
        return False
    return view.flags.c_contiguous and np.may_share_memory(view, dense)

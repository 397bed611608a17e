"""Decides when each temporary is freed, and which results take over the memory of one."""

import math
from collections.abc import Iterator, Mapping, Sequence, Set

import attrs

from ...registry.specs import TensorSpec
from ..devices import Device
from ..nodes import Computation, Node, Value
from ..operations import Conversion, Fused, View, sizes_of
from .fuse import LARGE


def plan_memory(computation: Computation, device: Device, given: bool) -> Computation:
    """Fill in `overwrites`. If the caller has `given` the outputs' memory, they take no other.

    An input, a constant, a view and a tensor that is viewed are never overwritten.
    """
    shared = {
        value
        for operation, inputs, outputs in computation.nodes
        if isinstance(operation, View)
        for value in (inputs[0], outputs[0])
    }
    placed = set(computation.outputs.values() if given else ())
    overwrites: dict[Value, Value] = {}
    for node, dying in zip(computation.nodes, last_uses(computation), strict=True):
        spare = [value for value in dying if value not in shared]
        if spare and not isinstance(node.operation, View | Conversion):
            overwrites.update(_overwrites(node, spare, placed, computation.specs, device))
    return attrs.evolve(computation, overwrites=overwrites)


def last_uses(computation: Computation) -> list[list[Value]]:
    """For each node, the temporaries that no later node reads."""
    last_use: dict[Value, int] = {}
    for position, node in enumerate(computation.nodes):
        for value in node.inputs:
            if value in last_use:
                last_use[value] = position
        for value in filter(None, node.outputs):
            last_use[value] = position
    for value in computation.outputs.values():
        del last_use[value]
    dying: list[list[Value]] = [[] for _ in computation.nodes]
    for value, position in last_use.items():
        dying[position].append(value)
    return dying


def _overwrites(
    node: Node,
    spare: Sequence[Value],
    placed: Set[Value],
    specs: Mapping[Value, TensorSpec],
    device: Device,
) -> Iterator[tuple[Value, Value]]:
    slots: dict[Value, list[int]] = {value: [] for value in spare}
    for slot, value in enumerate(node.inputs):
        if value in slots:
            slots[value].append(slot)
    # A fused pass copies each block that it will overwrite, which a small tensor is not worth.
    smallest = LARGE if isinstance(node.operation, Fused) else 0
    alike: dict[object, list[Value]] = {}
    for value in spare:
        if slots[value] and math.prod(sizes_of(specs[value])) >= smallest:
            alike.setdefault((specs[value].shape, specs[value].dtype), []).append(value)
    reusable = device.reusable_inputs(node) if alike else None
    for output, value in enumerate(node.outputs):
        if not reusable or not value or value in placed:
            continue
        candidates = alike.get((specs[value].shape, specs[value].dtype), [])
        allowed = reusable(output) if candidates else 0
        for index in reversed(range(len(candidates) if allowed else 0)):
            if all(allowed >> slot & 1 for slot in slots[candidates[index]]):
                yield value, candidates.pop(index)
                break

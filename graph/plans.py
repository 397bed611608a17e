"""How a program runs on inputs of certain shapes, for people and tools to read."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

import attrs

from ..registry.dtypes import ITEMSIZE
from ..registry.specs import TensorSpec
from .nodes import Computation, Node, Value
from .operations import Conversion, Fused, Rows, Tailored, View, sizes_of
from .passes.memory import last_uses


@attrs.frozen
class Stage:
    """One pass over memory, one view, or one call of a kernel, perhaps with an epilogue."""

    kind: str
    """"fused" (element-wise), "sum" (element-wise, then reduced), "rows", "view" or "kernel"."""
    nodes: tuple[int, ...]
    """Positions in the definition's nodes. A node may have a part in several stages, or in none."""
    shape: tuple[int, ...] | None
    """The shape that it sweeps; None for a view or a kernel."""
    reads: tuple[Value, ...]
    writes: tuple[Value, ...]
    """A value that a pass added, such as the copy of an output, has a number of its own."""
    allocated_bytes: int
    """Of what it writes, all that does not take the place of something that it reads."""
    live_bytes: int
    """All the tensors that the call holds while this stage runs, but for inputs and constants."""


@attrs.frozen
class ProgramPlan:
    """The stages of a program in their order, and the memory that they need."""

    stages: tuple[Stage, ...]
    specs: Mapping[Value, TensorSpec]
    """The spec of every value, with sizes in place of names."""
    outputs: Mapping[str, Value]
    output_bytes: int
    peak_bytes: int
    """The greatest `live_bytes`. Each thread adds a few cache-sized blocks."""


def describe(sized: Computation, final: Computation) -> ProgramPlan:
    """The plan of a computation, given as `specialize` left it and as the last pass did."""
    specs = {**sized.specs, **final.specs}
    positions = {v: i for i, node in enumerate(sized.nodes) for v in node.outputs if v}
    owners: dict[Value, Value] = {}
    """For each result, the value for which its memory was allocated."""
    holders: Counter[Value] = Counter()
    stages, live = [], 0
    for node, dying in zip(final.nodes, last_uses(final), strict=True):
        if isinstance(node.operation, Conversion):
            continue
        writes = tuple(filter(None, node.outputs))
        allocated = 0
        for value in writes:
            is_view = isinstance(node.operation, View)
            source = node.inputs[0] if is_view else final.overwrites.get(value)
            if source is None:
                owners[value] = value
                allocated += _bytes(specs[value])
            elif source in owners:
                owners[value] = owners[source]
        holders.update(owners[value] for value in writes if value in owners)
        live += allocated
        made = (final.origins.get(value, value) for value in _values_made(node))
        stages.append(
            Stage(
                _kind(node),
                tuple(sorted({positions[value] for value in made if value in positions})),
                node.operation.extent if isinstance(node.operation, Fused) else None,
                tuple(dict.fromkeys(filter(None, node.inputs))),
                writes,
                allocated,
                live,
            )
        )
        for owner in (owners[value] for value in dying if value in owners):
            holders[owner] -= 1
            if not holders[owner]:
                live -= _bytes(specs[owner])
    peak = max(stage.live_bytes for stage in stages)
    return ProgramPlan(tuple(stages), specs, final.outputs, live, peak)


def _kind(node: Node) -> str:
    if isinstance(node.operation, Rows):
        return "rows"
    if isinstance(node.operation, Fused):
        return "sum" if node.operation.reduction else "fused"
    return "view" if isinstance(node.operation, View) else "kernel"


def _values_made(node: Node) -> Iterator[Value]:
    yield from node.outputs
    if isinstance(node.operation, Tailored) and (epilogue := node.operation.epilogue):
        yield epilogue.inputs[0]
        yield from _values_made(epilogue)
    for member in node.operation.members if isinstance(node.operation, Fused) else ():
        yield from _values_made(member)


def _bytes(spec: TensorSpec) -> int:
    return math.prod(sizes_of(spec)) * ITEMSIZE[spec.dtype]

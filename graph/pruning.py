"""Takes from a graph what some outputs need: no dead node, and no node twice."""

from collections.abc import Sequence

from .collector import collector_paused
from .nodes import ABSENT, Computation, Node, Value


@collector_paused()
def extract(whole: Computation) -> Computation:
    """The definition of a program. A node stays even if only its result's shape is needed."""
    inputs, outputs = whole.inputs, whole.outputs
    needed = set(outputs.values())
    live = []
    for node in reversed(whole.nodes):
        if not needed.isdisjoint(node[2]):
            live.append(node)
            needed.update(node[1])
            needed.discard(ABSENT)
    nodes, earlier = _without_repeats(live[::-1])
    values = {value for node in nodes for value in node[2]}
    constants = {value: constant for value, constant in whole.constants.items() if value in needed}
    values.update(inputs.values(), constants)
    values.discard(ABSENT)
    specs = whole.specs
    return Computation(
        {value: specs[value] for value in values},
        dict(inputs),
        constants,
        tuple(nodes),
        {name: earlier.get(value, value) for name, value in outputs.items()},
    )


def _without_repeats(nodes: Sequence[Node]) -> tuple[list[Node], dict[Value, Value]]:
    """The distinct nodes, and the earlier value that stands for each dropped one."""
    distinct: dict[object, Node] = {}
    earlier: dict[Value, Value] = {}
    repeated = earlier.keys()
    for node in nodes:
        if earlier and not repeated.isdisjoint(node[1]):
            node = node._replace(inputs=tuple([earlier.get(value, value) for value in node[1]]))
        first = distinct.setdefault(node[:2], node)
        if first is not node:
            earlier.update(zip(node.outputs, first.outputs, strict=True))
    return list(distinct.values()), earlier

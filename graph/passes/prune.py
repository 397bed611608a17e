"""Removes the work that no output needs."""

from collections.abc import Iterable, Sequence, Set

import attrs

from ..nodes import ABSENT, Computation, Node, Value
from ..operations import Sweep


def prune(computation: Computation) -> Computation:
    """Keep the inputs, and the nodes and constants that the outputs need.

    Until sizes are known, a node is needed even if only its result's shape is.
    """
    nodes, needed = needed_nodes(computation.nodes, computation.outputs.values())
    constants = {value: c for value, c in computation.constants.items() if value in needed}
    needed.update(computation.inputs.values(), [value for node in nodes for value in node.outputs])
    needed.discard(ABSENT)
    return attrs.evolve(
        computation,
        specs={value: computation.specs[value] for value in needed},
        inputs=dict(computation.inputs),
        constants=constants,
        nodes=tuple(nodes),
    )


def needed_nodes(
    nodes: Sequence[Node], wanted: Iterable[Value], at_hand: Set[Value] = frozenset()
) -> tuple[list[Node], set[Value]]:
    """The nodes that it takes to make `wanted`, and all that is wanted or that they use.

    A value that is `at_hand` need not be made. A sweep gives only those of its outputs that are
    needed, whereas a kernel gives all.
    """
    needed, kept = set(wanted), []
    for node in reversed(nodes):
        operation, inputs, outputs = node
        if len(outputs) == 1:
            if outputs[0] not in needed or outputs[0] in at_hand:
                continue
        else:
            slots = tuple([i for i, v in enumerate(outputs) if v in needed and v not in at_hand])
            if not slots:
                continue
            if isinstance(operation, Sweep) and slots != operation.output_slots:
                node = operation.narrowed(slots).node(inputs, outputs)
        kept.append(node)
        needed.update(node.inputs)
        needed.discard(ABSENT)
    kept.reverse()
    return kept, needed

"""Replaces each node that has no kernel but its command's body by the nodes of that body."""

from functools import cache, partial

from ...registry.errors import Error, LimitError
from ...registry.hooks import hook
from ..nodes import ABSENT, MAX_NODES, Computation, Node, Operation, Value
from ..operations import Sized
from .rewriting import Rewrite
from .specialize import specialize

_DEEPEST_NESTING = 64
_MOST_INLINED_NODES = 4 * MAX_NODES


def inline(computation: Computation, depth: int = 0) -> Computation:
    """Expand the bodies, and the bodies within them. `depth` counts those that are open."""

    @cache
    def body_of(operation: Operation) -> Computation | None:
        if not isinstance(operation, Sized) or not operation.command.runs_by_body:
            return None
        try:
            if depth == _DEEPEST_NESTING:
                raise LimitError(f"definitions nest past the limit of {_DEEPEST_NESTING}")
            body = hook("trace a body")(operation.call, operation.reads)
            given = {name: body.specs[value] for name, value in body.inputs.items()}
            return inline(specialize(body, given), depth + 1)
        except Error as error:
            raise operation.command.blame(error) from None

    if not any(body_of(node.operation) for node in computation.nodes):
        return computation
    rewrite = Rewrite(computation)
    constants_of = cache(partial(_add_constants, rewrite))
    for node in rewrite.walk():
        if body := body_of(node.operation):
            _expand(rewrite, node, body, constants_of(body))
        else:
            rewrite.nodes.append(node)
    return rewrite.finish()


def _add_constants(rewrite: Rewrite, body: Computation) -> dict[Value, Value]:
    """The new value of each of a body's constants, which all its expansions share."""
    values = {value: rewrite.new_value(body.specs[value]) for value in body.constants}
    rewrite.constants.update({values[value]: c for value, c in body.constants.items()})
    return values


def _expand(rewrite: Rewrite, node: Node, body: Computation, constants: dict[Value, Value]) -> None:
    """A body's inputs and outputs are named by the numbers of their slots."""
    if len(rewrite.nodes) + len(body.nodes) > _MOST_INLINED_NODES:
        raise LimitError(f"with its definitions, the graph is past {_MOST_INLINED_NODES:,} nodes")
    origin = max(node.outputs)
    values = {ABSENT: ABSENT} | {v: node.inputs[int(slot)] for slot, v in body.inputs.items()}
    values |= constants
    for operation, inputs, outputs in body.nodes:
        for value in filter(None, outputs):
            values[value] = rewrite.new_value(body.specs[value], origin)
        operands, made = map(values.__getitem__, inputs), map(values.__getitem__, outputs)
        rewrite.nodes.append(Node(operation, tuple(operands), tuple(made)))
    for slot, value in body.outputs.items():
        rewrite.replacements[node.outputs[int(slot)]] = values[value]

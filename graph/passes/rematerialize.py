"""Repeats a widening cast for each sweep that reads it, so that the wider value is never stored."""

from collections import Counter

from ..nodes import Computation, Node, Value
from ..operations import Sweep
from .rewriting import Rewrite


def rematerialize(computation: Computation) -> Computation:
    """A cast with one reader fuses with it, and the casts within one fused pass merge again."""
    casts = {
        max(node.outputs): node
        for node in computation.nodes
        if isinstance(node.operation, Sweep) and node.operation.widens
    }
    if not casts:
        return computation
    readers = Counter(value for node in computation.nodes for value in set(node.inputs))
    rewrite = Rewrite(computation)
    for node in computation.nodes:
        own: dict[Value, Value] = {}
        for value in node.inputs:
            if value in casts and value not in own and readers[value] > 1:
                cast = casts[value]
                if _can_fuse(cast, node):
                    own[value] = rewrite.new_value(rewrite.specs[value], value)
                    outputs = tuple([made and own[value] for made in cast.outputs])
                    rewrite.nodes.append(cast._replace(outputs=outputs))
        inputs = tuple([own.get(value, value) for value in node.inputs])
        rewrite.nodes.append(node._replace(inputs=inputs) if own else node)
    return rewrite.finish()


def _can_fuse(cast: Node, reader: Node) -> bool:
    first, second = cast.operation, reader.operation
    if not (isinstance(first, Sweep) and isinstance(second, Sweep)):
        return False
    return first.extent == second.extent and not second.missing_axes

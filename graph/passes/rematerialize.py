"""Repeats cheap work for each sweep that reads it, so that a widened tensor is never stored."""

import math
from collections import Counter

from ..nodes import Computation, Node, Value
from ..operations import Sweep, sizes_of
from .rewriting import Rewrite


def rematerialize(computation: Computation) -> Computation:
    """A node with one reader fuses with it, and the copies within one fused pass merge again."""
    makers = _repeatable(computation)
    if not makers:
        return computation
    readers = Counter(value for node in computation.nodes for value in set(node.inputs))
    rewrite = Rewrite(computation)

    def with_own_inputs(node: Node, is_copy: bool) -> Node:
        own: dict[Value, Value] = {}
        for value in dict.fromkeys(node.inputs):
            maker = makers.get(value)
            if maker and (is_copy or readers[value] > 1) and _can_fuse(maker, node):
                own[value] = rewrite.new_value(rewrite.specs[value], value)
                outputs = tuple([made and own[value] for made in maker.outputs])
                rewrite.nodes.append(with_own_inputs(maker, True)._replace(outputs=outputs))
        inputs = tuple([own.get(value, value) for value in node.inputs])
        return node._replace(inputs=inputs) if own else node

    for node in computation.nodes:
        rewrite.nodes.append(with_own_inputs(node, False))
    return rewrite.finish()


def _repeatable(computation: Computation) -> dict[Value, Node]:
    """Widening casts, and single operations between one of them and smaller operands."""
    casts: dict[Value, Node] = {}
    others: dict[Value, Node] = {}
    for node in computation.nodes:
        sweep = node.operation
        if isinstance(sweep, Sweep) and sweep.widens:
            casts[max(node.outputs)] = node
        elif casts and isinstance(sweep, Sweep) and sweep.is_one_step:
            sizes = {v: math.prod(sizes_of(computation.specs[v])) for v in node.inputs if v}
            large = [value for value, size in sizes.items() if size == math.prod(sweep.extent)]
            if len(large) == 1 and large[0] in casts:
                others[max(node.outputs)] = node
    return casts | others


def _can_fuse(maker: Node, reader: Node) -> bool:
    first, second = maker.operation, reader.operation
    if not (isinstance(first, Sweep) and isinstance(second, Sweep)):
        return False
    return first.extent == second.extent and not second.missing_axes

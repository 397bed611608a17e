"""Makes each distinct call once. Commands are taken to be pure functions."""

from collections.abc import Hashable
from functools import cache

from ..constants import exact_key
from ..nodes import Computation, Node, Operation
from ..operations import Sized
from .rewriting import Rewrite


def deduplicate(computation: Computation) -> Computation:
    """Drop each node that repeats an earlier one, and use the earlier results for its own."""
    numbers: dict[Hashable, int] = {}

    @cache
    def number_of(operation: Operation) -> int:
        return numbers.setdefault(_meaning(operation), len(numbers))

    rewrite = Rewrite(computation)
    firsts: dict[Hashable, Node] = {}
    for node in rewrite.walk():
        first = firsts.setdefault((number_of(node.operation), node.inputs), node)
        if first is not node:
            rewrite.replacements.update(zip(node.outputs, first.outputs, strict=True))
    rewrite.nodes.extend(firsts.values())
    return rewrite.finish()


def _meaning(operation: Operation) -> Hashable:
    """The builder shares equal operations, but bodies that were inlined each bring their own."""
    if type(operation) is not Sized:
        return operation
    call = operation.call
    params = exact_key(tuple(call.params.values()))
    return call.command, params, operation.reads, call.inputs, call.outputs, *call.input_dtypes()

"""Lets nodes read the original of a copy. `prune` then removes the copies that nothing reads."""

from collections.abc import Sequence
from functools import cache

from ...registry.flags import Flags
from ..nodes import Computation, Node, Operation, Value
from ..operations import Sized, Sweep, is_reshape
from .rewriting import Rewrite


def forward_copies(computation: Computation) -> Computation:
    """Sweeps broadcast their operands, so they also read the original of a broadcast copy."""
    copies_in = cache(_copies_in)
    rewrite = Rewrite(computation)
    specs = rewrite.specs
    unstretched: dict[Value, Value] = {}
    for node in rewrite.walk():
        operation, given, outputs = node
        if isinstance(operation, Sweep) and not unstretched.keys().isdisjoint(given):
            node = Node(operation, tuple([unstretched.get(v, v) for v in given]), outputs)
        rewrite.nodes.append(node)
        for output, source in copies_in(operation):
            copy, original = outputs[output], given[source]
            if not original or specs[copy].dtype != specs[original].dtype:
                continue
            if specs[copy].shape == specs[original].shape:
                rewrite.replacements[copy] = original
            elif isinstance(operation, Sweep):
                unstretched[copy] = node.inputs[source]
    return rewrite.finish()


def _copies_in(operation: Operation) -> Sequence[tuple[int, int]]:
    """The output slots that repeat an input if their shapes agree, each with that input's slot."""
    if isinstance(operation, Sweep):
        return operation.copies
    if is_reshape(operation):
        return [(0, 0)]
    if isinstance(operation, Sized) and Flags.PASSTHROUGH in operation.command.flags:
        outputs = operation.call.outputs if operation.reads & 1 else ()
        return [(slot, 0) for slot, spec in enumerate(outputs) if spec]
    return []

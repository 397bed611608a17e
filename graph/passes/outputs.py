"""Copies the outputs that cannot be returned, or written, as they are."""

from ...registry.catalog import builtin
from ..devices import Device
from ..nodes import Computation, Value
from ..operations import Conversion, Fused, Sized, Sweep, View, is_reshape
from .lower import lower_operation
from .rewriting import Rewrite


def separate_outputs(computation: Computation, device: Device, given: bool) -> Computation:
    """Give each output memory that it shares with no input, constant or other output.

    An output may also be a reshape of such a value, unless the caller has `given` its memory.
    """
    borrowed = {*computation.inputs.values(), *computation.constants}
    """The values that cannot be returned as they are."""
    owners: dict[Value, Value] = {}
    """For each reshape that can be, the value whose memory it fills."""
    for operation, inputs, outputs in computation.nodes:
        if isinstance(operation, (View, Conversion)):
            if is_reshape(operation) and not given and inputs[0] not in borrowed:
                owners[outputs[0]] = owners.get(inputs[0], inputs[0])
            else:
                borrowed.update(outputs)
    rewrite = Rewrite(computation)
    rewrite.nodes += computation.nodes
    taken: set[Value] = set()
    separate = {}
    for name, value in computation.outputs.items():
        owner = owners.get(value, value)
        if value not in borrowed and owner not in taken:
            taken.add(owner)
            separate[name] = value
        else:
            separate[name] = _copy(rewrite, value, device)
    return rewrite.finish(separate)


def write_outputs_last(computation: Computation, device: Device) -> Computation:
    """Leave given outputs alone until every node that could refuse an index or a number has run.

    The computation is scheduled, and stays so.
    """
    nodes = computation.nodes
    conversions = [node for node in nodes if isinstance(node.operation, Conversion)]
    others = [node for node in nodes if not isinstance(node.operation, Conversion)]
    refusing = (i for i, n in enumerate(others) if type(n.operation) is Sized and n.command.indices)
    too_early = {value for node in others[: max(refusing, default=0)] for value in node.outputs}
    rewrite = Rewrite(computation)
    rewrite.nodes += conversions + others
    for value in too_early.intersection(computation.outputs.values()):
        rewrite.replacements[value] = _copy(rewrite, value, device)
        copy = rewrite.nodes[-1]
        if isinstance(copy.operation, Sweep):
            extent = copy.operation.extent
            rewrite.nodes[-1] = Fused.node([copy], copy.inputs, copy.outputs, extent, None)
    return rewrite.finish()


def _copy(rewrite: Rewrite, value: Value, device: Device) -> Value:
    """A sum of one term is a copy, which fuses with whatever makes the term."""
    call = builtin("ewsum").resolve([rewrite.specs[value]], 1, {})
    whole = Sized.of(call, 1)
    (operation,) = lower_operation(whole, device) or [whole]
    copy = rewrite.new_value(call.outputs.required(0))
    rewrite.nodes.append(operation.node([value], [copy]))
    return copy

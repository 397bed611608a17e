"""Copies each output that would share memory with an input, a constant or another output."""

from ...registry.catalog import builtin
from ..devices import Device
from ..nodes import Computation, Value
from ..operations import Sized, View
from .lower import lower_operation
from .rewriting import Rewrite


def separate_outputs(computation: Computation, device: Device, given: bool) -> Computation:
    """Give each output a value of its own, which a node writes.

    An output may also be a reshape of such a value, unless the caller has `given` its memory.
    """
    owners: dict[Value, Value] = {}
    """For each value that could be returned as it is, the value whose memory it fills."""
    for operation, inputs, outputs in computation.nodes:
        if not isinstance(operation, View):
            owners.update(zip(outputs, outputs, strict=True))
        elif operation.is_reshape and not given and inputs[0] in owners:
            owners[outputs[0]] = owners[inputs[0]]
    rewrite = Rewrite(computation)
    rewrite.nodes += computation.nodes
    taken: set[Value] = set()
    separate = {}
    for name, value in computation.outputs.items():
        if value in owners and owners[value] not in taken:
            taken.add(owners[value])
            separate[name] = value
        else:
            separate[name] = _copy(rewrite, value, device)
    return rewrite.finish(separate)


def _copy(rewrite: Rewrite, value: Value, device: Device) -> Value:
    """A sum of one term is a copy, which fuses with whatever makes the term."""
    call = builtin("ewsum").resolve([rewrite.specs[value]], 1, {})
    whole = Sized.of(call, 1)
    (operation,) = lower_operation(whole, device) or [whole]
    copy = rewrite.new_value(call.outputs.required(0))
    rewrite.nodes.append(operation.node([value], [copy]))
    return copy

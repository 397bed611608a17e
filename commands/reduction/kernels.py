"""Sums and broadcasts are one formula, the identity: the engine stretches or sums its operand."""

from typing import cast

from ...registry.calls import Call
from ...registry.shapes import broadcast_shapes
from ...runtime.cpu.formula import Formula, Ops, formula
from ...runtime.cpu.reducing import Sizes
from ...runtime.cpu.steps import Value
from . import summed_axes


def _identity(ops: Ops, first: Value, *unread: None) -> list[Value]:
    return [first]


class _Sum(Formula):
    def shape(self, call: Call) -> Sizes:
        return cast("Sizes", call.inputs.required(int(call.command.is_backward)).shape)

    def lacks(self, call: Call) -> tuple[int, int]:
        axes = summed_axes(call.params["axes"], len(self.shape(call)))
        dropped = 0 if call.params["keepdims"] else sum(1 << axis for axis in axes)
        return (dropped, 0) if call.command.is_backward else (0, dropped)


class _BroadcastGradient(Formula):
    def shape(self, call: Call) -> Sizes:
        return cast("Sizes", broadcast_shapes(call.inputs.required(1).shape, call.params["shape"]))


reduce_sum_forward = reduce_sum_backward = formula(kind=_Sum)(_identity)
broadcast_to_forward = formula()(_identity)
broadcast_to_backward = formula(kind=_BroadcastGradient)(_identity)

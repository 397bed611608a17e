"""The reductions' kernels.

Most are one formula, the identity: the engine stretches or reduces its operand.
"""

import math
from typing import Any, cast

from ...registry.calls import Call
from ...registry.dtypes import FLOATS
from ...registry.shapes import broadcast_shapes
from ...runtime.cpu.buffers import empty
from ...runtime.cpu.copying import as_dense, copy_into
from ...runtime.cpu.formula import MissingAxes
from ...runtime.cpu.levels import Target
from ...runtime.cpu.reducing import Combining, Sizes
from ...runtime.kernels import Builds
from ...runtime.runners import PythonRunner, Runner
from ...runtime.tensors import Array
from ..axes import distinct_axes, reduced_shape
from ..kernels import IdentityKernel, prepared_by
from .cofactors import Cofactors
from .common import accumulated_type

_LOOPS = "nnc.commands.reduction.line_loops"


class _Sum(IdentityKernel):
    def shape(self, call: Call) -> Sizes:
        full = call.outputs if call.command.is_backward else call.inputs
        return cast("Sizes", full.required(0).shape)

    def missing_axes(self, call: Call) -> MissingAxes:
        axes = distinct_axes(call.params["axes"], len(self.shape(call)))
        dropped = 0 if call.params["keepdims"] else sum(1 << axis for axis in axes)
        if call.command.is_backward:
            return MissingAxes(first_input=dropped)
        return MissingAxes(outputs=dropped)

    def working_type(self, call: Call, reads: int) -> str:
        # A formula with a bool result compares its operands, but these terms become bools.
        is_bool = call.outputs.required(0).dtype == "bool"
        return "bool" if is_bool else super().working_type(call, reads)


class _Product(_Sum):
    def combining(self, call: Call) -> Combining:
        return "product"


class _Maximum(_Sum):
    def combining(self, call: Call) -> Combining:
        return "maximum"


class _Minimum(_Sum):
    def combining(self, call: Call) -> Combining:
        return "minimum"


class _BroadcastGradient(IdentityKernel):
    def shape(self, call: Call) -> Sizes:
        return cast("Sizes", broadcast_shapes(call.inputs.required(1).shape, call.params["shape"]))


reduce_sum_forward = reduce_sum_backward = Builds(_Sum)
reduce_prod_forward = Builds(_Product)
reduce_max_forward = Builds(_Maximum)
reduce_min_forward = Builds(_Minimum)
broadcast_to_forward = Builds(IdentityKernel)
broadcast_to_backward = Builds(_BroadcastGradient)


def _lines(call: Call) -> tuple[int, int, int]:
    """The input as (outer, size, inner), where `size` is that of the parameter `axis`."""
    shape, axis = cast("Sizes", call.inputs.required(0).shape), call.params["axis"]
    if axis is None:
        return 1, math.prod(shape), 1
    axis %= len(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _search(call: Call, target: Target, least: bool) -> Runner:
    dtype, last = call.inputs.required(0).dtype, call.params["last"]
    search: Runner = target.load(_LOOPS).Search(_lines(call), dtype, least, last, target)
    return search


argmax_forward = prepared_by(lambda call, target: _search(call, target, least=False))
argmin_forward = prepared_by(lambda call, target: _search(call, target, least=True))


@prepared_by
def cumsum_forward(call: Call, target: Target) -> Runner:
    source, dtype = call.inputs.required(0).dtype, call.outputs.required(0).dtype
    working = "float64" if dtype in FLOATS else accumulated_type(dtype)
    working = "float32" if source == dtype == "float32" else working
    exclusive, reverse = call.params["exclusive"], call.params["reverse"]
    sums: Runner = target.load(_LOOPS).RunningSums(
        _lines(call), working, exclusive, reverse, target
    )
    if dtype in FLOATS or (source not in FLOATS and dtype != "bool"):
        return sums

    def after_casting(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
        """A cast that does not just wrap applies to each term, as in NumPy."""
        sums((as_dense(inputs[0], dtype, target),), outputs)

    return PythonRunner(after_casting, 1, 1, {})


@prepared_by
def cofactors_forward(call: Call, target: Target) -> Runner:
    shape: Any = call.inputs.required(0).shape
    reduced = sorted(distinct_axes(call.params["axes"], len(shape)))
    order = (*(axis for axis in range(len(shape)) if axis not in reduced), *reduced)
    length = math.prod(shape[axis] for axis in reduced)
    scale_shape = reduced_shape(shape, call.params["axes"], keepdims=True)
    in_rows = Cofactors(length, call.arity, target)

    def cofactors(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
        x, scale, *directions = inputs
        scales = copy_into(empty(scale_shape, "float64"), scale, target)
        rows = (array.transpose(order) for array in (x, *directions))
        in_rows((scales, *rows), (outputs[0].transpose(order),))

    return PythonRunner(cofactors, len(call.inputs), 1, {})

"""Compiles graphs for the CPU: formulas fuse, and run as programs over blocks."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import attrs

from ...registry.calls import Call
from ...registry.dtypes import FLOATS
from ...registry.masks import mask_of
from ...registry.specs import TensorSpec
from ...runtime.cpu.formula import FormulaKernel
from ...runtime.cpu.levels import CPU
from ...runtime.cpu.listing import Output, Source, assemble
from ...runtime.cpu.reducing import reduction_runner
from ...runtime.cpu.tiles import TilePass
from ...runtime.kernels import Epilogue, TailoredKernel
from ...runtime.prepare import kernel_for
from ...runtime.runners import Runner
from ...scalar.expression import Builder, Expression
from ...scalar.primitives import Scalar
from ..nodes import Computation, Node, Value
from ..operations import Fused, Reduction, Rows, Sized, Sweep, Tailored, extent_of
from .cpu_rows import reusable_by_rows, row_runner, runs_by_rows


@attrs.frozen(eq=False)
class _Sweep(Sweep):
    expression: Expression
    dropped_axes: int
    """The axes of the extent that the outputs do not have."""
    narrow: Callable[[tuple[int, ...]], Sweep]

    def narrowed(self, output_slots: tuple[int, ...]) -> Sweep:
        return self.narrow(output_slots)


class Cpu:
    """The `Device` for NumPy arrays."""

    def sweeps(self, operation: Sized) -> Sequence[Sweep]:
        """A formula has one sweep for each set of axes that some output is reduced over."""
        call = operation.call
        kernel = kernel_for(call) if call.command.backends else None
        if not isinstance(kernel, FormulaKernel) or kernel.target != CPU:
            return []
        return [
            _Sweeps(kernel, operation, reduced).giving(tuple(slots))
            for reduced, slots in kernel.sweeps(call).items()
        ]

    def runs_by_rows(self, operation: Fused, rows: int) -> bool:
        """Whether a fused pass, cut into this many rows, can be a member of a `Rows` node."""
        return runs_by_rows(operation, rows)

    def tailors(self, operation: Sized) -> bool:
        """Whether an operation's kernel can be `Tailored`."""
        call = operation.call
        return bool(call.command.backends) and isinstance(kernel_for(call), TailoredKernel)

    def takes_epilogue(self, kernel: Node, tensors: Sequence[TensorSpec]) -> bool:
        """Whether such a kernel can run an epilogue that has these other inputs and outputs."""
        assert isinstance(kernel.operation, Sized)
        call = kernel.operation.call
        return _tailored_kernel(call).takes_epilogue(call, tensors)

    def runner(self, node: Node, computation: Computation) -> Runner:
        """The runner of a fused node, or of one that its kernel runs."""
        operation = node.operation
        if isinstance(operation, Tailored):
            return _tailored_runner(operation, computation)
        if isinstance(operation, Sized):
            return kernel_for(operation.call).prepare(operation.call, operation.reads)
        if isinstance(operation, Rows):
            return row_runner(node, computation, self.runner)
        assert isinstance(operation, Fused)
        outputs = fused_outputs(node, computation)
        if operation.reduction:
            axes, (combining, _) = operation.reduction
            return reduction_runner(CPU, outputs, operation.extent, axes, combining)
        return TilePass(assemble(CPU, outputs))

    def reusable_inputs(self, node: Node) -> Callable[[int], int]:
        """For each output slot, the mask of the inputs that it may overwrite."""
        operation = node.operation
        if isinstance(operation, Tailored) and operation.epilogue:
            return lambda _: 0
        if isinstance(operation, Sized):
            return partial(kernel_for(operation.call).reusable_inputs, operation.call)
        if isinstance(operation, Rows):
            return reusable_by_rows(node)
        assert isinstance(operation, Fused)
        misaligned = {m.inputs[0] for m in operation.members if _sweep_of(m).missing_axes}
        mask = 0 if operation.reduction else mask_of(v not in misaligned for v in node.inputs)
        return lambda _: mask


def _tailored_kernel(call: Call) -> TailoredKernel:
    kernel = kernel_for(call)
    assert isinstance(kernel, TailoredKernel)
    return kernel


def _tailored_runner(operation: Tailored, computation: Computation) -> Runner:
    call, node, epilogue = operation.call, operation.epilogue, None
    if node:
        inputs, outputs = (
            [computation.specs[v] for v in side] for side in (node.inputs, node.outputs)
        )
        epilogue = Epilogue(assemble(CPU, fused_outputs(node, computation)), inputs[1:], outputs)
    return _tailored_kernel(call).tailor(call, operation.reads, operation.constants, epilogue)


class _Sweeps:
    """The sweeps of one operation that reduce the same axes, by the outputs that they give."""

    def __init__(self, formula: FormulaKernel, operation: Sized, reduced: int) -> None:
        self._formula, self._operation, self._reduced = formula, operation, reduced
        self._made: dict[tuple[int, ...], Sweep] = {}

    def giving(self, slots: tuple[int, ...]) -> Sweep:
        if slots not in self._made:
            self._made[slots] = self._make(slots)
        return self._made[slots]

    def _make(self, slots: tuple[int, ...]) -> Sweep:
        formula, call = self._formula, self._operation.call
        outputs = formula.trace(call, self._operation.reads, slots, self._reduced)
        expression = outputs[0].value.builder.finish(output.value.value for output in outputs)
        sources = expression.inputs
        shape = formula.shape(call)
        extent = extent_of(shape)
        leading = len(shape) - len(extent)
        missing_axes = max((missing for _, missing in sources.values()), default=0) >> leading
        reduction, copies = None, []
        if self._reduced:
            method = formula.combining(call), outputs[0].dtype in FLOATS
            reduction = Reduction(self._reduced >> leading, method)
        elif not missing_axes or math.prod(call.inputs.required(0).shape) == 1:
            results = zip(slots, expression.outputs, strict=True)
            copies = [(slot, sources[value].slot) for slot, value in results if value in sources]
        return _Sweep.of(
            call,
            sum(1 << source.slot for source in sources.values()),
            sum(1 << slot for slot in slots),
            extent=extent,
            reduction=reduction,
            missing_axes=missing_axes,
            copies=tuple(copies),
            expression=expression,
            dropped_axes=outputs[0].missing_axes >> leading,
            narrow=self.giving,
        )


def _sweep_of(member: Node) -> _Sweep:
    assert isinstance(member.operation, _Sweep)
    return member.operation


def fused_outputs(node: Node, computation: Computation) -> list[Output]:
    """The outputs of a fused node, in one expression for all its members."""
    operation, specs, builder = node.operation, computation.specs, Builder()
    assert isinstance(operation, Fused)
    ports = {value: port for port, value in enumerate(node.inputs)}
    computed: dict[Value, int] = {}
    dropped_axes: dict[Value, int] = {}
    # An element-wise pass counts axes as its output of the highest rank does.
    rank = max(len(specs[value].shape) for value in node.outputs)
    leading = 0 if operation.reduction else rank - len(operation.extent)

    def operand(value: Value, missing_axes: int) -> int:
        if value in ports:
            return builder.input(Source(ports[value], missing_axes << leading), specs[value].dtype)
        if value not in computed:
            computed[value] = builder.constant(computation.constants[value], specs[value].dtype)
        return computed[value]

    for member in operation.members:
        sweep = _sweep_of(member)
        operands = [
            operand(member.inputs[slot], 0 if slot else sweep.missing_axes)
            for slot, _ in sweep.expression.inputs.values()
        ]
        results = builder.include(sweep.expression, operands)
        for slot, result in zip(sweep.output_slots, results, strict=True):
            computed[member.outputs[slot]] = result
            if sweep.dropped_axes:
                dropped_axes[member.outputs[slot]] = sweep.dropped_axes
    return [
        Output(
            slot, Scalar(builder, computed[value]), specs[value].dtype, dropped_axes.get(value, 0)
        )
        for slot, value in enumerate(node.outputs)
    ]

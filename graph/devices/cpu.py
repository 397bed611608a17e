"""Compiles graphs for the CPU: formulas fuse, and run as programs over blocks."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs

from ...registry.dtypes import FLOATS
from ...registry.masks import mask_of
from ...runtime.cpu import steps as blocks
from ...runtime.cpu.formula import Formula
from ...runtime.cpu.levels import CPU
from ...runtime.cpu.reducing import reduction_runner
from ...runtime.cpu.steps import Output, Recipe, Steps
from ...runtime.cpu.tiles import TilePass
from ...runtime.prepare import kernel_for
from ...runtime.runners import Runner
from ..nodes import Computation, Node, Value
from ..operations import Fused, Reduction, Sized, Sweep, extent_of


@attrs.frozen(eq=False)
class _Sweep(Sweep):
    recipe: Recipe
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
        if not isinstance(kernel, Formula) or kernel.target != CPU:
            return []
        return [
            _Sweeps(kernel, operation, reduced).giving(tuple(slots))
            for reduced, slots in kernel.sweeps(call).items()
        ]

    def runner(self, node: Node, computation: Computation) -> Runner:
        """The runner of a fused node, or of one that its kernel runs."""
        operation = node.operation
        if isinstance(operation, Sized):
            return kernel_for(operation.call).prepare(operation.call, operation.reads)
        assert isinstance(operation, Fused)
        steps, outputs = _steps_of(node, computation)
        if operation.reduction:
            axes, (combining, _) = operation.reduction
            return reduction_runner(steps, outputs, operation.extent, axes, combining)
        return TilePass(steps.finish(outputs))

    def reusable_inputs(self, node: Node) -> Callable[[int], int]:
        """For each output slot, the mask of the inputs that it may overwrite."""
        operation = node.operation
        if isinstance(operation, Sized):
            return partial(kernel_for(operation.call).reusable_inputs, operation.call)
        assert isinstance(operation, Fused)
        misaligned = {m.inputs[0] for m in operation.members if _sweep_of(m).missing_axes}
        mask = 0 if operation.reduction else mask_of(v not in misaligned for v in node.inputs)
        return lambda _: mask


class _Sweeps:
    """The sweeps of one operation that reduce the same axes, by the outputs that they give."""

    def __init__(self, formula: Formula, operation: Sized, reduced: int) -> None:
        self._formula, self._operation, self._reduced = formula, operation, reduced
        self._made: dict[tuple[int, ...], Sweep] = {}

    def giving(self, slots: tuple[int, ...]) -> Sweep:
        if slots not in self._made:
            self._made[slots] = self._make(slots)
        return self._made[slots]

    def _make(self, slots: tuple[int, ...]) -> Sweep:
        formula, call, steps = self._formula, self._operation.call, Steps(CPU)
        outputs = formula.lower(steps, call, self._operation.reads, slots, self._reduced)
        recipe = steps.recipe([output.value for output in outputs])
        shape = formula.shape(call)
        extent = extent_of(shape)
        leading = len(shape) - len(extent)
        read_slots = tuple(slot for slot, _, _ in recipe.inputs)
        missing_axes = max((missing for _, _, missing in recipe.inputs), default=0) >> leading
        reduction, copies = None, []
        if self._reduced:
            method = formula.combining(call), outputs[0].dtype in FLOATS
            reduction = Reduction(self._reduced >> leading, method)
        elif not missing_axes or math.prod(call.inputs.required(0).shape) == 1:
            numbers = zip(slots, recipe.outputs, strict=True)
            copies = [(slot, read_slots[n]) for slot, n in numbers if n < len(read_slots)]
        return _Sweep(
            call.command,
            call.params,
            sum(1 << slot for slot in slots),
            sum(1 << slot for slot in read_slots),
            read_slots,
            call,
            slots,
            extent,
            reduction,
            missing_axes,
            tuple(copies),
            recipe,
            outputs[0].lacks >> leading,
            self.giving,
        )


def _sweep_of(member: Node) -> _Sweep:
    assert isinstance(member.operation, _Sweep)
    return member.operation


def _steps_of(node: Node, computation: Computation) -> tuple[Steps, list[Output]]:
    """One program for all the members of a fused node."""
    operation, specs, steps = node.operation, computation.specs, Steps(CPU)
    assert isinstance(operation, Fused)
    ports = {value: port for port, value in enumerate(node.inputs)}
    computed: dict[Value, blocks.Value] = {}
    dropped_axes: dict[Value, int] = {}
    # An element-wise pass counts axes as its output of the highest rank does.
    rank = max(len(specs[value].shape) for value in node.outputs)
    leading = 0 if operation.reduction else rank - len(operation.extent)

    def operand(value: Value, missing_axes: int) -> blocks.Value:
        if value in ports:
            return steps.input(ports[value], specs[value].dtype, missing_axes << leading)
        if value not in computed:
            computed[value] = steps.constant(computation.constants[value], specs[value].dtype)
        return computed[value]

    for member in operation.members:
        sweep = _sweep_of(member)
        values: list[Any] = [
            operand(member.inputs[slot], 0 if slot else sweep.missing_axes)
            for slot in sweep.read_slots
        ]
        steps.follow(sweep.recipe, values)
        for slot, number in zip(sweep.output_slots, sweep.recipe.outputs, strict=True):
            computed[member.outputs[slot]] = values[number]
            if sweep.dropped_axes:
                dropped_axes[member.outputs[slot]] = sweep.dropped_axes
    return steps, [
        Output(slot, computed[value], specs[value].dtype, dropped_axes.get(value, 0))
        for slot, value in enumerate(node.outputs)
    ]

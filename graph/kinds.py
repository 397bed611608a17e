"""What is decided once for all the nodes that do the same on operands of the same specs."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

from ..registry.errors import Error
from ..registry.flags import Flags
from ..registry.inference import common_shape
from ..registry.specs import TensorSpec
from ..runtime.cpu.formula import Formula
from ..runtime.cpu.levels import CPU
from ..runtime.cpu.reducing import Combining, Sizes
from ..runtime.cpu.steps import Recipe, Steps
from ..runtime.kernels import Kernel
from ..runtime.prepare import kernel_for
from ..runtime.runners import Runner
from ..runtime.scalars import NumberConverter
from .nodes import Operation


def extent_of(shape: Sequence[Any]) -> Sizes:
    """A shape without its leading ones, which change neither its elements nor their order."""
    return tuple(shape[next((axis for axis, size in enumerate(shape) if size != 1), len(shape)) :])


class Part(NamedTuple):
    """Some outputs of a formula that one sweep gives. Its masks are of the axes of the extent."""

    recipe: Recipe
    input_slots: tuple[int, ...]
    """Where the recipe's inputs come from."""
    output_slots: tuple[int, ...]
    summed: int | None
    input_lacks: int
    """The axes that input slot 0 does not have, if the recipe reads it."""
    output_lacks: int
    combining: Combining


class Copy(NamedTuple):
    """An output that has the values of an input."""

    output: int
    input: int
    stretched: bool
    """Whether the shapes differ, so that the input is broadcast."""


class Kind:
    """An operation on operands whose sizes are known."""

    def __init__(
        self,
        operation: Operation,
        inputs: Sequence[TensorSpec | None],
        shared: dict[Any, Any],
    ) -> None:
        """`shared` makes equal specs and equal extents one object."""
        self.operation = operation
        self.call = call = operation.command.resolve(
            inputs, operation.output_mask, operation.params
        )
        self.results: list[Any] = [spec and shared.setdefault(spec, spec) for spec in call.outputs]
        self.reads = call.reads(call.input_mask & ~operation.reads)
        self.read_slots = operation.read_slots
        self.formula: Formula | None = None
        self.extent: Sizes | None = None
        """What a formula sweeps. None for a kernel that does not fuse."""
        self.output_extents: list[Sizes | None] = [None] * len(self.results)
        """The extent for each output that later formulas can use without its being stored."""
        self.lacking_input = False
        self._parts: dict[tuple[int, ...], list[Part]] = {}
        self._converters: dict[int, NumberConverter] = {}
        if call.command.backends and isinstance(self.kernel, Formula) and self.kernel.target == CPU:
            self.formula = self.kernel
            extent = extent_of(self.formula.shape(call))
            self.extent = shared.setdefault(extent, extent)
            self.sweeps = self.formula.sweeps(call)
            self.lacking_input = bool(self.formula.lacks(call)[0])
            for slot in self.sweeps.get(0, ()):
                self.output_extents[slot] = self.extent
        self.copies = self._copies()
        self.all_ones = Flags.OUTPUT_ONES in call.command.flags

    @cached_property
    def kernel(self) -> Kernel:
        """The kernel that runs such a node by itself."""
        return kernel_for(self.call)

    @cached_property
    def runner(self) -> Runner:
        """Runs such a node by itself."""
        return self.kernel.prepare(self.call, self.reads)

    @cached_property
    def dtypes(self) -> list[str | None]:
        """The type in which each input reaches the kernel."""
        return self.call.input_dtypes()

    def number(self, slot: int, number: Any) -> Any:
        """A Python number as the 0-d array that the kernel gets."""
        if slot not in self._converters:
            label = partial(self.call.inputs.label, slot)
            self._converters[slot] = NumberConverter(self.dtypes[slot], label)
        return self._converters[slot](number)

    def parts(self, wanted: tuple[int, ...]) -> list[Part]:
        """The sweeps that give the outputs in these slots, and nothing else."""
        parts = self._parts.get(wanted)
        if parts is None:
            chosen = set(wanted)
            sweeps = [
                (axes, [s for s in slots if s in chosen]) for axes, slots in self.sweeps.items()
            ]
            parts = self._parts[wanted] = [self._part(*sweep) for sweep in sweeps if sweep[1]]
        return parts

    def _part(self, summed: int, slots: list[int]) -> Part:
        formula, steps = cast("Formula", self.formula), Steps(CPU)
        outputs = formula.lower(steps, self.call, self.reads, slots, summed)
        recipe = steps.recipe([output.value for output in outputs])
        leading = len(formula.shape(self.call)) - len(self.extent or ())
        return Part(
            recipe,
            tuple(slot for slot, _, _ in recipe.inputs),
            tuple(slots),
            summed >> leading if summed else None,
            max((lacks for _, _, lacks in recipe.inputs), default=0) >> leading,
            outputs[0].lacks >> leading,
            formula.combining(self.call),
        )

    def _copies(self) -> list[Copy]:
        inputs, outputs = self.call.inputs, self.call.outputs
        pairs = []
        if self.formula:
            for part in self.parts(tuple(self.sweeps.get(0, ()))):
                numbers = zip(part.output_slots, part.recipe.outputs, strict=True)
                sources = part.input_slots
                if not part.input_lacks or math.prod(inputs.required(0).shape) == 1:
                    pairs = [(slot, sources[n]) for slot, n in numbers if n < len(sources)]
        elif Flags.PASSTHROUGH in self.call.command.flags and self.reads & 1 and inputs[0]:
            shape = inputs[0].shape
            pairs = [(slot, 0) for slot, spec in enumerate(outputs) if spec and spec.shape == shape]
        copies = []
        for output, source in pairs:
            before, after = inputs.required(source), outputs.required(output)
            if before.dtype == after.dtype and not before.weak:
                copies.append(Copy(output, source, before.shape != after.shape))
        return copies

    @cached_property
    def given_none(self) -> "Kind | None":
        """The kind with `None` in slot 0, if that means the same as ones there."""
        call, operation = self.call, self.operation
        if Flags.NULL_IS_ONES not in call.command.flags or not call.inputs[0]:
            return None
        ones = call.inputs[0]
        try:
            other = Kind(operation, [None, *call.inputs[1:]], {})
            same_shape = common_shape(other.call.inputs) == common_shape(call.inputs)
        except Error:
            return None
        same_types = other.dtypes[1:] == self.dtypes[1:] and (
            ones.weak or all(spec.dtype == ones.dtype for spec in call.outputs if spec)
        )
        return other if same_shape and same_types and other.results == self.results else None

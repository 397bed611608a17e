"""Element-wise kernels: a formula in loops, which serves every layout, type and fused graph."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, cast

from nnc.registry.calls import Call
from nnc.registry.dtypes import FLOATS
from nnc.registry.inference import common_shape
from nnc.registry.masks import bits
from nnc.registry.shapes import pad_shape
from nnc.runtime.kernels import Builds, Kernel
from nnc.runtime.levels import Target
from nnc.runtime.loops import Loop
from nnc.runtime.runners import Chain, Runner
from nnc.runtime.steps import HALVES, Output, Steps, Value, arithmetic_type
from nnc.runtime.summing import Sizes, summing_runner
from nnc.runtime.tiles import TilePass

LoopTable = dict[tuple[str, str], Loop]


class Ops:
    """What a formula calls: `ops("divide", a, b)` runs the loop of that name."""

    def __init__(self, steps: Steps, loops: LoopTable, dtype: str) -> None:
        self._steps = steps
        self._loops = loops
        self._dtype = "float32" if dtype in HALVES else dtype

    def __call__(self, name: str, *inputs: Value) -> Value:
        """The result of a loop."""
        return self.several(name, 1, *inputs)[0]

    def several(self, name: str, results: int, *inputs: Value) -> range:
        """The results of a loop that has several."""
        steps, dtype = self._steps, self._dtype
        loop = self._loops[name, arithmetic_type(dtype)]
        first = steps.apply(loop, tuple([steps.cast(v, dtype) for v in inputs]), dtype, results)
        return range(first, first + results)

    def number(self, number: int) -> Value:
        """A constant."""
        return self._steps.constant(number, self._dtype)


FormulaFunction = Callable[..., Sequence[Value | None]]
"""`(ops, *inputs) -> outputs`, with None for each input that is not read."""


class Formula(Kernel):
    """Runs a formula over the shape that all slots broadcast to, and sums smaller outputs."""

    def __init__(self, function: FormulaFunction, modules: Sequence[str], target: Target) -> None:
        self.function = function
        self.modules = modules
        self.target = target

    @cached_property
    def loops(self) -> LoopTable:
        """The loops that the formula may call."""
        tables = (self.target.load(module).LOOPS for module in self.modules)
        return {key: loop for table in tables for key, loop in table.items()}

    def shape(self, call: Call) -> Sizes:
        """The shape over which the formula runs."""
        return cast("Sizes", common_shape(call.inputs, call.outputs))

    def lacks(self, call: Call) -> tuple[int, int]:
        """The axes of that shape which the first input and the outputs do not have."""
        return 0, 0

    def fusable_outputs(self, call: Call) -> int:
        """The outputs that are element-wise: neither summed nor on other axes than the inputs."""
        if any(self.lacks(call)):
            return 0
        summed = self._summed_axes(call)
        return sum(1 << slot for slot, axes in summed.items() if not axes)

    def working_type(self, call: Call, reads: int) -> str:
        """The type of the operands as the formula sees them."""
        dtypes = {spec.dtype for spec in call.outputs if spec}
        if call.command.is_backward:
            input_dtypes = call.input_dtypes()
            dtypes.update(str(input_dtypes[slot]) for slot in bits(reads) if call.inputs[slot])
        # Mixed gradients work in float64, so that each is still rounded as if once.
        return dtypes.pop() if len(dtypes) == 1 else "float64"

    def lower(
        self, steps: Steps, call: Call, reads: int, inputs: Sequence[Value | None], dtype: str
    ) -> Sequence[Value | None]:
        """Add the formula to `steps`. `inputs` is None where a slot is absent or not read.

        `dtype` is the working type. The caller casts each result to its output's type.
        """
        ops = Ops(steps, self.loops, dtype)
        operands = [None if value is None else steps.cast(value, dtype) for value in inputs]
        if reads & 1 and call.inputs[0] is None:
            operands[0] = ops.number(1)
        return self.function(ops, *operands)

    def prepare(self, call: Call, reads: int) -> Runner:
        groups: dict[int, list[int]] = {}
        for slot, axes in self._summed_axes(call).items():
            groups.setdefault(axes, []).append(slot)
        # Sums go first: the full-size outputs may overwrite what they read.
        runners = [self._pass(call, reads, groups[axes], axes) for axes in sorted(groups)[::-1]]
        return runners[0] if len(runners) == 1 else Chain(runners)

    def reusable_inputs(self, call: Call, output: int) -> int:
        spec = call.outputs[output]
        full_size = spec and math.prod(cast("Sizes", spec.shape)) == math.prod(self.shape(call))
        return -1 if full_size and not any(self.lacks(call)) else 0

    def _summed_axes(self, call: Call) -> dict[int, int]:
        """For each output slot, the mask of the axes that it is summed over."""
        shape, lacking = self.shape(call), self.lacks(call)[1]
        long_axes = sum(1 << axis for axis, size in enumerate(shape) if size != 1)
        summed = {}
        for slot, spec in enumerate(call.outputs):
            if spec:
                padded = () if lacking else pad_shape(spec.shape, len(shape))
                ones = sum(1 << axis for axis, size in enumerate(padded) if size == 1)
                summed[slot] = (ones | lacking) & long_axes
                if lacking and not summed[slot]:
                    summed[slot] = lacking  # only a summing pass can drop axes
        return summed

    def _pass(self, call: Call, reads: int, slots: list[int], summed: int) -> Runner:
        steps = Steps(self.target)
        input_lacks, output_lacks = self.lacks(call)
        dtypes = call.input_dtypes()
        inputs: list[Value | None] = [None] * len(dtypes)
        for slot in bits(reads):
            if dtype := dtypes[slot]:
                inputs[slot] = steps.input(slot, dtype, 0 if slot else input_lacks)
        working = self.working_type(call, reads)
        if summed and working in FLOATS:
            working = "float64"
        results: Sequence[Any] = self.lower(steps, call, reads, inputs, working)
        specs: Sequence[Any] = call.outputs
        outputs = [Output(slot, results[slot], specs[slot].dtype, output_lacks) for slot in slots]
        if summed:
            return summing_runner(steps, outputs, self.shape(call), summed)
        cast_outputs = [o._replace(value=steps.cast(o.value, o.dtype)) for o in outputs]
        return TilePass(steps.finish(cast_outputs))


def formula(*modules: str, kind: type[Formula] = Formula) -> Callable[[FormulaFunction], Builds]:
    """A decorator that makes the CPU kernels of a formula in the loops of `modules`."""
    return lambda function: Builds(kind, function, modules)

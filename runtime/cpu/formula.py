"""Element-wise kernels: a formula in loops, which serves every layout, type and fused graph."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, cast

from ...registry.calls import Call
from ...registry.dtypes import FLOATS
from ...registry.inference import common_shape
from ...registry.masks import bits
from ...registry.shapes import pad_shape
from ..kernels import Builds, Kernel
from ..runners import Chain, Runner
from .levels import Target
from .loops import Loop
from .reducing import Combining, Sizes, reduction_runner
from .steps import HALVES, Output, Steps, Value, arithmetic_type
from .tiles import TilePass

LoopTable = dict[tuple[str, str], Loop]

# A product of so many float32 values can neither overflow float64 nor underflow to zero on the way.
_FACTORS_THAT_FLOAT64_HOLDS = 8


class Ops:
    """What a formula calls: `ops("divide", a, b)` runs the loop of that name."""

    def __init__(self, steps: Steps, loops: LoopTable, dtype: str, widened: bool) -> None:
        self.safe_factors = _FACTORS_THAT_FLOAT64_HOLDS if widened else 2
        """How many operands a plain product can have without losing a result that fits."""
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
        operands = tuple([steps.cast(value, dtype) for value in inputs])
        if widening := self._loops.get((name, f"float32 to {dtype}")):
            narrow = tuple(map(steps.narrowest, operands))
            if all(steps.dtypes[value] != dtype for value in narrow):
                loop, operands = widening, tuple([steps.cast(v, "float32") for v in narrow])
        first = steps.apply(loop, operands, dtype, results)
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
        self._overwriting: tuple[Call | None, frozenset[int]] = None, frozenset()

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

    def combining(self, call: Call) -> Combining:
        """The operation that reduces the outputs which lack some axes."""
        return "sum"

    def sweeps(self, call: Call) -> dict[int, list[int]]:
        """The output slots, by the mask of the axes that they are summed over."""
        shape, lacking = self.shape(call), self.lacks(call)[1]
        long_axes = sum(1 << axis for axis, size in enumerate(shape) if size != 1)
        sweeps: dict[int, list[int]] = {}
        for slot, spec in enumerate(call.outputs):
            if spec:
                padded = () if lacking else pad_shape(spec.shape, len(shape))
                ones = sum(1 << axis for axis, size in enumerate(padded) if size == 1)
                # Only a summing pass can drop axes, even those of size 1.
                sweeps.setdefault((ones | lacking) & long_axes or lacking, []).append(slot)
        return sweeps

    def lower(
        self, steps: Steps, call: Call, reads: int, slots: Sequence[int], summed: int
    ) -> list[Output]:
        """Add to `steps` the outputs of one sweep: their values, or the terms of their sums."""
        input_lacks, output_lacks = self.lacks(call)
        working = _working_type(call, reads)
        widened = bool(summed) and working in FLOATS and working != "float64"
        working = "float64" if widened else working
        ops = Ops(steps, self.loops, working, widened)
        dtypes = call.input_dtypes()
        operands: list[Value | None] = [None] * len(dtypes)
        for slot in bits(reads):
            if dtype := dtypes[slot]:
                port = steps.input(slot, dtype, 0 if slot else input_lacks)
                operands[slot] = steps.cast(port, working)
            elif not slot:
                operands[0] = ops.number(1)
        results: Sequence[Any] = self.function(ops, *operands)
        outputs = []
        for slot in slots:
            dtype = call.outputs.required(slot).dtype
            value = steps.narrowest(results[slot]) if summed else steps.cast(results[slot], dtype)
            outputs.append(Output(slot, value, dtype, output_lacks))
        return outputs

    def prepare(self, call: Call, reads: int) -> Runner:
        # Sums go first: the full-size outputs may overwrite what they read.
        sweeps = sorted(self.sweeps(call).items(), reverse=True)
        runners = [self._pass(call, reads, slots, summed) for summed, slots in sweeps]
        return runners[0] if len(runners) == 1 else Chain(runners)

    def reusable_inputs(self, call: Call, output: int) -> int:
        asked, overwriting = self._overwriting
        if asked is not call:  # each output of a call is asked about in turn
            overwriting = frozenset(() if any(self.lacks(call)) else self.sweeps(call).get(0, ()))
            self._overwriting = call, overwriting
        return -1 if output in overwriting else 0

    def _pass(self, call: Call, reads: int, slots: list[int], summed: int) -> Runner:
        steps = Steps(self.target)
        outputs = self.lower(steps, call, reads, slots, summed)
        if summed:
            return reduction_runner(steps, outputs, self.shape(call), summed, self.combining(call))
        return TilePass(steps.finish(outputs))


def _working_type(call: Call, reads: int) -> str:
    """The type of the operands as the formula sees them."""
    dtypes = {spec.dtype for spec in call.outputs if spec}
    if call.command.is_backward:
        input_dtypes = call.input_dtypes()
        dtypes.update(str(input_dtypes[slot]) for slot in bits(reads) if call.inputs[slot])
    # Mixed gradients work in float64, so that each is still rounded as if once.
    return dtypes.pop() if len(dtypes) == 1 else "float64"


def formula(*modules: str, kind: type[Formula] = Formula) -> Callable[[FormulaFunction], Builds]:
    """A decorator that makes the CPU kernels of a formula in the loops of `modules`."""
    return lambda function: Builds(kind, function, modules)

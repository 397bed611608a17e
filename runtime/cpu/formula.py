"""The kernel of a formula, which serves every layout and type, and fuses in graphs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from typing import cast as typed

from ...registry.calls import Call
from ...registry.dtypes import FLOATS, HALVES, ITEMSIZE, promote_all
from ...registry.inference import common_shape
from ...registry.masks import bits
from ...registry.shapes import pad_shape
from ...scalar.casts import cast, narrowest
from ...scalar.expression import Builder
from ...scalar.primitives import Parameter, Scalar
from ..kernels import Builds, Kernel
from ..runners import Chain, Runner
from .levels import Target
from .listing import Output, Source, assemble, source
from .reducing import Combining, Sizes, reduction_runner
from .tiles import TilePass


class MissingAxes(NamedTuple):
    """Masks of the axes of a formula's shape that a slot does not have, not even with size 1."""

    first_input: int = 0
    outputs: int = 0


class FormulaKernel(Kernel):
    """Runs a command's formula over the shape that its slots broadcast to.

    An output that is smaller than that shape is reduced to it, as the gradient of a broadcast is.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self._overwriting: tuple[Call | None, frozenset[int]] = None, frozenset()

    def evaluate(self, call: Call, operands: Sequence[Scalar | None], params: Any) -> Any:
        """The outputs of one element. An input that is not read is None."""
        assert call.command.formula
        return call.command.formula(*operands, **params)

    def working_type(self, call: Call, reads: int) -> str:
        """The type that the operands are cast to."""
        dtypes = call.input_dtypes()
        operands = {slot: dtype for slot in bits(reads) if (dtype := dtypes[slot])}
        results = {spec.dtype for spec in call.outputs if spec}
        if call.command.is_backward:
            # Mixed gradients work in float64, so that each is still rounded as if once.
            mixed = results.union(operands.values()) - {"bool"}
            return mixed.pop() if len(mixed) == 1 else "float64"
        (result,) = results
        if result == "bool" and operands:
            return promote_all(operands.values())
        # A Python number that is too large or too small for the result's type comes as a float64.
        numbers = [dtype for slot, dtype in operands.items() if call.inputs.required(slot).weak]
        wider = result in FLOATS and any(ITEMSIZE[dtype] > ITEMSIZE[result] for dtype in numbers)
        return "float64" if wider else result

    def shape(self, call: Call) -> Sizes:
        """The shape over which the formula runs."""
        return typed("Sizes", common_shape(call.inputs, call.outputs))

    def missing_axes(self, call: Call) -> MissingAxes:
        """The axes of that shape which the first input and the outputs do not have."""
        return MissingAxes()

    def combining(self, call: Call) -> Combining:
        """The operation that reduces the outputs which lack some axes."""
        return "sum"

    def sweeps(self, call: Call) -> dict[int, list[int]]:
        """The output slots, by the mask of the axes that they are reduced over."""
        shape, missing = self.shape(call), self.missing_axes(call).outputs
        long_axes = _long_axes(shape)
        sweeps: dict[int, list[int]] = {}
        for slot, spec in enumerate(call.outputs):
            if not spec:
                continue
            if missing:
                # Only a reducing pass can drop axes, so it takes them even if all have size 1.
                reduced = missing & long_axes or missing
            else:
                reduced = long_axes & ~_long_axes(pad_shape(spec.shape, len(shape)))
            sweeps.setdefault(reduced, []).append(slot)
        return sweeps

    def trace(
        self,
        call: Call,
        reads: int,
        slots: Sequence[int],
        reduced: int,
        numbers: Mapping[str, int] | None = None,
    ) -> list[Output]:
        """The outputs of one sweep, in a new builder: their values, or the terms to reduce.

        A float parameter is a constant, unless `numbers` has an input slot for it.
        """
        input_missing, output_missing = self.missing_axes(call)
        working = self.working_type(call, reads)
        widens = bool(reduced) and self.combining(call) in ("sum", "product")
        widens = widens and working in FLOATS and working != "float64"
        builder = Builder(forms_terms=widens, slots=slots)
        working = "float64" if widens else working
        operands: list[Scalar | None] = [None] * len(call.inputs)
        dtypes = call.input_dtypes()
        for slot in bits(reads):
            if dtype := dtypes[slot]:
                given = source(builder, slot, dtype, 0 if slot else input_missing)
                operands[slot] = _operand(given, working)
            elif not slot:  # None stands for ones there
                ones = "float32" if widens else working
                operands[0] = _operand(Scalar(builder, builder.constant(1, ones)), working)
        params = dict(call.params)
        for name in call.command.number_params:
            if numbers and isinstance(params[name], float):
                params[name] = Parameter(builder, builder.input(Source(numbers[name]), "float64"))
            elif isinstance(params[name], float):
                params[name] = Parameter(builder, builder.constant(params[name], "float64"))
        results = self.evaluate(call, operands, params)
        outputs = []
        for slot in slots:
            value = results[slot] if isinstance(results, list | tuple) else results
            dtype = call.outputs.required(slot).dtype
            if not isinstance(value, Scalar):
                value = Scalar(builder, builder.constant(value, dtype))
            value = narrowest(value) if reduced else cast(value, dtype)
            outputs.append(Output(slot, value, dtype, output_missing))
        return outputs

    def prepare(self, call: Call, reads: int) -> Runner:
        # Reductions go first: the full-size outputs may overwrite what they read.
        sweeps = sorted(self.sweeps(call).items(), reverse=True)
        runners = [self._pass(call, reads, slots, reduced) for reduced, slots in sweeps]
        return runners[0] if len(runners) == 1 else Chain(runners)

    def reusable_inputs(self, call: Call, output: int) -> int:
        asked, overwriting = self._overwriting
        if asked is not call:  # each output of a call is asked about in turn
            overwriting = frozenset(
                () if any(self.missing_axes(call)) else self.sweeps(call).get(0, ())
            )
            self._overwriting = call, overwriting
        return -1 if output in overwriting else 0

    def _pass(self, call: Call, reads: int, slots: list[int], reduced: int) -> Runner:
        numbers = {name: i for i, name in enumerate(call.command.number_params, len(call.inputs))}
        outputs = self.trace(call, reads, slots, reduced, numbers)
        if reduced:
            combining = self.combining(call)
            return reduction_runner(self.target, outputs, self.shape(call), reduced, combining)
        return TilePass(assemble(self.target, outputs))


def _long_axes(shape: Sequence[object]) -> int:
    return sum(1 << axis for axis, size in enumerate(shape) if size != 1)


def _operand(given: Scalar, working: str) -> Scalar:
    """An operand as a formula sees it. Arithmetic on a 16-bit float is done in float32."""
    value = cast(cast(given, working), "float32" if working in HALVES else working)
    return Scalar(given.builder, value.value, given)


kernels = Builds(FormulaKernel)

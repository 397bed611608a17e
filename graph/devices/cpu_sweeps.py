"""Sweeps on the CPU: a formula's expression for each, and one pass for those that are fused.

Neither an expression nor a listing depends on sizes. So they are kept for other plans,
and for the other layers of a model.
"""

import math
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, TypeVar

import attrs

from ...registry.cache import BoundedCache
from ...registry.dtypes import FLOATS, ITEMSIZE
from ...runtime.cpu.formula import FormulaKernel, MissingAxes
from ...runtime.cpu.levels import CPU
from ...runtime.cpu.listing import Listing, Output, Source, assemble
from ...runtime.cpu.reducing import one_pass, reduction_runner, takes_one_pass
from ...runtime.cpu.tiles import TilePass
from ...runtime.runners import Runner
from ...scalar.expression import Builder, Expression
from ...scalar.primitives import CONVERT, MULTIPLY, SUBTRACT, Scalar
from ..constants import exact_key
from ..nodes import Computation, Node, Value
from ..operations import Fused, Reduction, Sized, Sizes, Sweep, extent_of

T = TypeVar("T")

_MOST_MEMBERS_KEPT = 256
_EXTENTS_KEPT = 4


@attrs.frozen(eq=False)
class _Trace:
    """An expression as an object that a key can hold."""

    expression: Expression


@attrs.frozen(eq=False)
class _Sweep(Sweep):
    trace: _Trace
    dropped_axes: int
    """The axes of the extent that the outputs do not have."""
    narrow: Callable[[tuple[int, ...]], Sweep]

    def narrowed(self, output_slots: tuple[int, ...]) -> Sweep:
        return self.narrow(output_slots)


_traces: BoundedCache[Hashable, _Trace] = BoundedCache(4096)
_passes: BoundedCache[Hashable, Any] = BoundedCache(16384)


def sweeps_of(formula: FormulaKernel, operation: Sized) -> list[Sweep]:
    """One sweep for each set of axes that some output is reduced over."""
    maker = _SweepMaker(formula, operation)
    return [maker.giving(tuple(slots)) for slots in maker.slots_by_axes.values()]


class _SweepMaker:
    """The sweeps of one operation, by the outputs that they give."""

    def __init__(self, formula: FormulaKernel, operation: Sized) -> None:
        self._formula, self._call, self._reads = formula, operation.call, operation.reads
        self.slots_by_axes = formula.sweeps(self._call)
        self._reduced = {slot: axes for axes, slots in self.slots_by_axes.items() for slot in slots}
        self._made: dict[tuple[int, ...], Sweep] = {}

    def giving(self, slots: tuple[int, ...]) -> Sweep:
        if slots not in self._made:
            self._made[slots] = self._make(slots)
        return self._made[slots]

    def _make(self, slots: tuple[int, ...]) -> Sweep:
        formula, call, reduced = self._formula, self._call, self._reduced[slots[0]]
        shape, missing = formula.shape(call), formula.missing_axes(call)
        trace = self._trace(slots, reduced, missing)
        sources = trace.expression.inputs
        extent = extent_of(shape)
        leading = len(shape) - len(extent)
        missing_axes = (
            max((source.missing_axes for source in sources.values()), default=0) >> leading
        )
        reduction, copies = None, []
        if reduced:
            method = formula.combining(call), call.outputs.required(slots[0]).dtype in FLOATS
            reduction = Reduction(reduced >> leading, method)
        elif not missing_axes or math.prod(call.inputs.required(0).shape) == 1:
            results = zip(slots, trace.expression.outputs, strict=True)
            copies = [(slot, sources[value].slot) for slot, value in results if value in sources]
        return _Sweep.of(
            call,
            sum(1 << source.slot for source in sources.values()),
            sum(1 << slot for slot in slots),
            extent=extent,
            reduction=reduction,
            missing_axes=missing_axes,
            copies=tuple(copies),
            widens=not (reduced or missing_axes) and _only_widens(trace.expression),
            is_one_step=not (reduced or missing_axes) and _is_one_step(trace.expression),
            trace=trace,
            dropped_axes=missing.outputs >> leading,
            narrow=self.giving,
        )

    def _trace(self, slots: tuple[int, ...], reduced: int, missing: MissingAxes) -> _Trace:
        formula, call = self._formula, self._call
        types = [spec and (spec.dtype, spec.weak) for spec in (*call.inputs, *call.outputs)]
        params = exact_key(tuple(call.params.values()))
        key = formula, call.command, params, call.wide, self._reads, slots, bool(reduced), missing
        if trace := _traces.get((key, *types)):
            return trace
        outputs = formula.trace(call, self._reads, slots, reduced)
        expression = outputs[0].value.builder.finish(output.value.value for output in outputs)
        return _traces.keep((key, *types), _Trace(expression), weight=len(types))


def _only_widens(expression: Expression) -> bool:
    if len(expression.inputs) != 1 or len(expression.outputs) != 1:
        return False
    before, after = (expression.dtypes[v] for v in (*expression.inputs, *expression.outputs))
    converts = all(instruction.operation is CONVERT for instruction in expression.instructions)
    return converts and ITEMSIZE[after] > ITEMSIZE[before]


def _is_one_step(expression: Expression) -> bool:
    operations = [instruction.operation for instruction in expression.instructions]
    return len(expression.outputs) == 1 and operations in ([SUBTRACT], [MULTIPLY])


def fused_runner(node: Node, computation: Computation) -> Runner:
    """The element-wise or reducing pass of a fused node."""
    operation = node.operation
    assert isinstance(operation, Fused)
    if not operation.reduction:
        return _kept(_tile_pass, node, computation)
    extent, (axes, (combining, _)) = operation.extent, operation.reduction
    if takes_one_pass(extent, axes, combining):
        return _kept(_reducing_pass, node, computation)(extent)
    return reduction_runner(CPU, fused_outputs(node, computation), extent, axes, combining)


def fused_listing(node: Node, computation: Computation) -> Listing:
    """The steps of an element-wise fused node, for a kernel that runs them itself."""
    return _kept(_listing, node, computation)


def _listing(node: Node, computation: Computation) -> Listing:
    return assemble(CPU, fused_outputs(node, computation))


def _tile_pass(node: Node, computation: Computation) -> Runner:
    return TilePass(_listing(node, computation))


def _reducing_pass(node: Node, computation: Computation) -> Callable[[Sizes], Runner]:
    assert isinstance(node.operation, Fused)
    assert node.operation.reduction
    axes, (combining, _) = node.operation.reduction
    # The layers of a model then share one runner, and any loop that is compiled for it.
    return lru_cache(_EXTENTS_KEPT)(
        one_pass(CPU, fused_outputs(node, computation), axes, combining)
    )


def _kept(make: Callable[[Node, Computation], T], node: Node, computation: Computation) -> T:
    """What `make` gives for this fused node, or gave for another that differs only in sizes."""
    assert isinstance(node.operation, Fused)
    size = len(node.operation.members)
    if size > _MOST_MEMBERS_KEPT:
        return make(node, computation)
    key = make, _structure(node, computation)
    made: T = _passes.get(key) or _passes.keep(key, make(node, computation), size)
    return made


def _structure(node: Node, computation: Computation) -> Hashable:
    """All that the pass of a fused node depends on, with its values numbered from 0."""
    operation = node.operation
    assert isinstance(operation, Fused)
    numbers: dict[Value, Hashable] = {value: port for port, value in enumerate(node.inputs)}
    members = []
    for member in operation.members:
        for value in filter(None, member.inputs):
            if value not in numbers:
                constant: Any = computation.constants[value]
                numbers[value] = constant.tobytes()
        sweep, operands = _sweep_of(member), map(numbers.get, member.inputs)
        members.append((sweep.trace, sweep.missing_axes, sweep.dropped_axes, *operands))
        for slot in sweep.output_slots:
            numbers[member.outputs[slot]] = len(members), slot
    outputs = tuple([numbers[value] for value in node.outputs])
    return operation.reduction, _leading_ones(node, computation), outputs, *members


def _leading_ones(node: Node, computation: Computation) -> int:
    """An element-wise pass counts axes as its output of the highest rank does."""
    assert isinstance(node.operation, Fused)
    rank = max(len(computation.specs[value].shape) for value in node.outputs)
    return 0 if node.operation.reduction else rank - len(node.operation.extent)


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
    leading = _leading_ones(node, computation)

    def operand(value: Value, missing_axes: int) -> int:
        if value in ports:
            return builder.input(Source(ports[value], missing_axes << leading), specs[value].dtype)
        if value not in computed:
            computed[value] = builder.constant(computation.constants[value], specs[value].dtype)
        return computed[value]

    for member in operation.members:
        sweep = _sweep_of(member)
        expression = sweep.trace.expression
        operands = [
            operand(member.inputs[slot], 0 if slot else sweep.missing_axes)
            for slot, _ in expression.inputs.values()
        ]
        results = builder.include(expression, operands)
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

"""Traces a command's body, for its specs and for the kernel that runs it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast
from weakref import WeakSet

import numpy as np
from attrs import evolve

from ...registry.calls import Call
from ...registry.catalog import get_command
from ...registry.command import Command
from ...registry.declaration import Body
from ...registry.dimensions import names_in, substitute
from ...registry.errors import DTypeError
from ...registry.specs import TensorSpec
from ...runtime.kernels import Kernel
from ...runtime.runners import OutdatedError, Runner
from ..compiling import runner_of
from ..derivatives import users_functions
from ..graph import Graph
from ..inlining import call_body, fitted, has_names
from ..nodes import ABSENT, Computation, Value
from ..symbols import Symbol
from ..tracing.numbers import Numbers, TracedNumber, numbers_of
from ..tracing.reach import Reach
from .guarded import GuardedRunner

Specs = Sequence[TensorSpec | None]

_TRIAL_SIZES = 12, 24


def declare_inputs(graph: Graph, specs: Specs, reads: int = -1) -> list[Value]:
    """An input for each slot that is read, named by its number, and a placeholder for the rest."""
    values = []
    for slot, spec in enumerate(specs):
        if spec and reads >> slot & 1:
            symbol = graph.input(str(slot), spec.shape, spec.dtype, spec.format, weak=spec.weak)
            values.append(symbol.value)
        else:
            values.append(graph.placeholder(spec) if spec else ABSENT)
    return values


def specs_of_body(body: Body, inputs: Specs, outputs: Specs, params: Mapping[str, Any]) -> Specs:
    """Tensor-auto: the spec of each of a body's results."""
    try:
        return _traced_specs(body, inputs, outputs, params)
    except Exception:
        specs = has_names(inputs) and _specs_by_trial(body, inputs, outputs, params)
        if not specs:
            raise
        return specs


def _traced_specs(body: Body, inputs: Specs, outputs: Specs, params: Mapping[str, Any]) -> Specs:
    graph = Graph()
    results = call_body(graph, body, declare_inputs(graph, inputs), outputs, params)
    graph.ended = True
    return [graph.specs[value] for value in results]


def _specs_by_trial(
    body: Body, inputs: Specs, outputs: Specs, params: Mapping[str, Any]
) -> Specs | None:
    """The specs of a body that needs sizes, as for `math.sqrt(x.shape[0])`, but is given names.

    It is traced at two sets of sizes. Each dimension of a result must be constant, or follow one of
    the inputs' dimensions.
    """
    dimensions = [size for spec in inputs if spec for size in spec.shape if isinstance(size, str)]
    names = list(dict.fromkeys(names_in(tuple(dimensions))))
    trials = [{name: unit * k for k, name in enumerate(names, 1)} for unit in _TRIAL_SIZES]
    meanings = {tuple(substitute(size, sizes) for sizes in trials): size for size in dimensions}

    def sized(specs: Specs, sizes: Mapping[Any, int]) -> Specs:
        return [spec and evolve(spec, shape=substitute(spec.shape, sizes)) for spec in specs]

    def named(first: TensorSpec, second: TensorSpec) -> TensorSpec:
        pairs = zip(first.shape, second.shape, strict=True)
        return evolve(first, shape=[a if a == b else meanings[a, b] for a, b in pairs])

    try:
        found = [_traced_specs(body, sized(inputs, s), sized(outputs, s), params) for s in trials]
        return [a and b and named(a, b) for a, b in zip(*found, strict=True)]
    except Exception:  # the caller reports what went wrong on the names
        return None


def trace_body(call: Call, reads: int) -> Computation:
    """A call as the nodes of its body. Inputs and outputs are named by their slots' numbers."""
    return _trace(Graph(), call, reads, call.params)


def _trace(graph: Graph, call: Call, reads: int, params: Mapping[str, Any]) -> Computation:
    assert call.command.body
    if not any(call.outputs):
        raise DTypeError("every output that is asked for is absent, as an integer's gradient is")
    inputs = declare_inputs(graph, call.inputs, reads)
    results = call_body(graph, call.command.body, inputs, call.outputs, params)
    graph.ended = True
    made = enumerate(fitted(graph, get_command(call.command), results, call.outputs))
    return graph.computation({str(slot): Symbol(graph, value) for slot, value in made if value})


class BodyKernel(Kernel):
    """Runs any command that has a body, as a compiled program.

    Float parameters are traced, so one program serves all their values. If the body needs a
    value, or takes both sides of a branch on one, each value gets a program of its own.
    """

    weak_numbers = True

    def __init__(self) -> None:
        self._branching: WeakSet[Command] = WeakSet()

    def prepare(self, call: Call, reads: int) -> Runner:
        functions = users_functions(get_command(call.command))
        reach = Reach(*functions) if functions else None
        floats = {
            index: name
            for index, name in enumerate(call.command.number_params)
            if isinstance(call.params[name], float)
        }
        traced = self._for_all_values(call, reads, floats) if floats else None
        computation, numbers = traced or (trace_body(call, reads), Numbers())
        runner = self._runner(call, computation, numbers, _unchanged(reach) if reach else None)
        runner.by_value = bool(floats) and not traced
        return runner

    def _for_all_values(
        self, call: Call, reads: int, floats: Mapping[int, str]
    ) -> tuple[Computation, Numbers] | None:
        """The trace with these parameters as inputs, unless the body needs their values."""
        if call.command in self._branching:
            return None
        graph, params = Graph(), dict(call.params)
        for index, name in floats.items():
            params[name] = TracedNumber.argument(graph, index, params[name])
        try:
            computation = _trace(graph, call, reads, params)
        except Exception:  # an error that is real comes again from the trace on plain numbers
            return None
        numbers = numbers_of(graph)
        return (computation, numbers) if all(type(v) is bool for _, v in numbers.pinned) else None

    def reuse_test(self, call: Call, runner: Any) -> Callable[[int, int], bool]:
        return cast("Callable[[int, int], bool]", runner.may_reuse)

    def _runner(
        self,
        call: Call,
        computation: Computation,
        numbers: Numbers,
        unchanged: Callable[[], bool] | None,
    ) -> Runner:
        """The program takes the slots, then the parameters, then what is computed from those."""
        slot_count = len(call.inputs)
        input_count = slot_count + len(call.command.number_params)
        computed: list[TracedNumber] = []
        positions = []
        for name in computation.inputs:
            number = numbers.inputs.get(name)
            if number is None:
                positions.append(int(name))
            elif number.function is None:
                positions.append(slot_count + number.operands)
            else:
                positions.append(input_count + len(computed))
                computed.append(number)
        runner = runner_of(computation, positions, list(map(int, computation.outputs)))
        compute = None
        if computed or numbers.pinned:
            compute = partial(self._compute, get_command(call.command), computed, numbers.pinned)
        if compute is None and unchanged is None:
            return runner
        return GuardedRunner(runner, slot_count, input_count, compute, unchanged)

    def _compute(
        self,
        command: Command,
        numbers: Sequence[TracedNumber],
        pinned: Sequence[tuple[TracedNumber, Any]],
        parameters: Sequence[Any],
    ) -> tuple[Any, ...]:
        arguments = [None if array is None else array.item() for array in parameters]
        if any(number.evaluate(arguments) != value for number, value in pinned):
            self._branching.add(command)
            raise OutdatedError
        values = (number.evaluate(arguments) for number in numbers)
        return tuple(np.asarray(value) if type(value) is bool else value for value in values)


def _unchanged(reach: Reach) -> Callable[[], bool]:
    """Whether the trace that was just made still holds. One that drew random numbers runs once."""
    watch = reach.watch_after_call()
    return partial(next, iter([True]), False) if watch is None else watch.unchanged


kernel = BodyKernel()

"""Traces a command's body, for its specs and for the kernel that runs it."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..registry.calls import Call
from ..registry.command import Body
from ..registry.masks import bits
from ..registry.specs import TensorSpec
from ..runtime.cpu.copying import copy_into
from ..runtime.cpu.levels import CPU
from ..runtime.kernels import Kernel
from ..runtime.runners import PythonRunner, Runner
from .graph import Graph
from .inlining import call_body, fitted
from .nodes import ABSENT, Computation, Value
from .program import Program
from .symbols import Symbol

Specs = Sequence[TensorSpec | None]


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
    graph = Graph()
    results = call_body(graph, body, declare_inputs(graph, inputs), outputs, params)
    return [graph.specs[value] for value in results]


def trace_body(call: Call, reads: int) -> Computation:
    """A call as the nodes of its body. Inputs and outputs are named by their slots' numbers."""
    assert call.command.body
    graph = Graph()
    inputs = declare_inputs(graph, call.inputs, reads)
    results = call_body(graph, call.command.body, inputs, call.outputs, call.params)
    made = fitted(graph, call.command, results, call.outputs)
    return graph.computation(
        {str(i): Symbol(graph, value) for i, value in enumerate(made) if value}
    )


class _Runner(PythonRunner):
    pass


class BodyKernel(Kernel):
    """Runs any command that has a body, as a compiled program."""

    weak_numbers = True

    def prepare(self, call: Call, reads: int) -> Runner:
        program = Program(trace_body(call, reads))
        slots = [slot for slot in bits(reads) if call.inputs[slot]]

        def run(inputs: Any, outputs: Any) -> None:
            for name, result in program(**{str(slot): inputs[slot] for slot in slots}).items():
                copy_into(outputs[int(name)], result, CPU)

        runner = _Runner(run, len(call.inputs), len(call.outputs), {})
        runner.by_value = bool(call.command.number_params)
        return runner


kernel = BodyKernel()

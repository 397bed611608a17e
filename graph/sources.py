"""The generated code of an element-wise command, for people to read."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..registry.command import Command
from ..registry.errors import ArgumentError
from ..runtime.cpu.llvm import lanes_for
from ..scalar import llvm
from ..scalar.basic import formula_of
from ..scalar.cython_loops import loop_source
from ..scalar.expression import Expression
from .compiling import optimize
from .devices import device_for
from .devices.cpu_sweeps import fused_outputs
from .graph import Graph
from .operations import Fused
from .passes.specialize import specialize
from .symbols import Symbol

_SHAPE = (1000,)


def generated_source(
    command: Command, language: str, dtype: str, arity: int, params: Mapping[str, Any]
) -> str:
    """The code that a call runs when all its inputs have one shape and this type."""
    if not (command.elementwise and (command.formula or command.runs_by_body)):
        raise ArgumentError(
            f"{command.name} has no generated code: only element-wise formulas and definitions do"
        )
    emit = LANGUAGES[language]
    parts = [part for each in _expressions(command, dtype, arity, params) for part in emit(each)]
    return "\n\n\n".join(dict.fromkeys(parts)) or "# It only copies, so it has no loop."


def _expressions(
    command: Command, dtype: str, arity: int, params: Mapping[str, Any]
) -> Iterator[Expression]:
    graph = Graph()
    inputs = [graph.input(name, _SHAPE, dtype) for name in command.inputs.names(arity)]
    made = graph.add_node(command, inputs, None, params)
    outputs = {f"output {slot}": Symbol(graph, value) for slot, value in enumerate(made) if value}
    sized = specialize(
        graph.computation(outputs),
        {name: x.spec for name, x in zip(graph.inputs, inputs, strict=True)},
    )
    computation = optimize(sized, device_for(()))
    for node in computation.nodes:
        if isinstance(node.operation, Fused):
            results = [output.value for output in fused_outputs(node, computation)]
            yield results[0].builder.finish(result.value for result in results)


def _cython(expression: Expression) -> Iterator[str]:
    """The loops that the build compiled, in the order in which a block runs through them."""
    for instruction in expression.instructions:
        yield loop_source(*formula_of(instruction, expression.dtypes), variants=False)


def _llvm(expression: Expression) -> Iterator[str]:
    """The one loop that the whole pass becomes, for a processor with AVX-512."""
    first = len(expression.inputs) + len(expression.constants)
    registers = range(first, first + len(expression.outputs))
    yield llvm.loop_source(expression, registers, lanes_for(expression, "v4"))


LANGUAGES = {"cython": _cython, "llvm": _llvm}

"""Adds the nodes of a command's body, or of a whole computation, to a graph."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import attrs

from ..registry.catalog import builtin
from ..registry.command import Command
from ..registry.declaration import Body
from ..registry.dimensions import substitute
from ..registry.dtypes import FLOATS
from ..registry.errors import DTypeError, Error, GraphError, ShapeError, TensorError
from ..registry.inference import SlotSpecs
from ..registry.parameters import Param
from ..registry.shapes import may_stretch
from ..registry.specs import WEAK_FLOAT, TensorSpec, promote
from .binding import as_array, check_names
from .builder import Builder
from .definitions.definition import Definition, TracedGradients
from .derivatives import BodySpecs
from .nodes import ABSENT, Computation, Node, Value
from .symbols import Symbol
from .tracing.numbers import TracedNumber
from .tracing.scope import tracing


def call_body(
    graph: Builder,
    body: Body,
    inputs: Sequence[Value],
    outputs: Sequence[TensorSpec | None],
    params: Mapping[str, Any],
) -> list[Value]:
    """Run a body on a value for each input slot. `outputs` has the specs that the caller gave."""
    operands = [graph.operand_of(value) for value in inputs]
    results: Sequence[Any]
    if isinstance(body, Definition) and not body.is_builtin:
        operands = [x.as_argument() if isinstance(x, Symbol) else x for x in operands]
        specs = [graph.specs[value] for value in inputs if value]
        number_type = promote(specs) if any(spec.weak for spec in specs) else None
        with _scope(graph, body.stabilize, number_type), tracing(graph):
            results = body(operands, outputs, **params)
    else:
        with _scope(graph, isinstance(body, Definition) and body.stabilize, None):
            results = body(operands, outputs, **params)
    try:
        return [graph.value_of(x.symbol if isinstance(x, TracedNumber) else x) for x in results]
    except Error as error:
        raise type(error)(f"the body's result: {error}") from None


@contextmanager
def _scope(graph: Builder, stabilize: bool, number_type: str | None) -> Iterator[None]:
    """A body has the same nodes in any graph, so that it gives the same bits as its kernel."""
    outer = graph.stabilize, graph.first_replaceable, graph.number_type
    if not graph.stabilize:
        graph.first_replaceable = len(graph.specs)
    graph.stabilize, graph.number_type = stabilize, number_type
    try:
        yield
    finally:
        graph.stabilize, graph.first_replaceable, graph.number_type = outer


def expand(graph: Builder, node: Node) -> list[Value]:
    """Append the body of a node's command, and return what equals each of the node's outputs."""
    assert node.command.body
    specs = [graph.specs[value] for value in node.outputs]
    # As in its kernel, the body gets only the values that the node reads.
    inputs = [value and graph.placeholder(graph.specs[value]) for value in node.inputs]
    for slot in node.operation.read_slots:
        inputs[slot] = node.inputs[slot]
    results = call_body(graph, node.command.body, inputs, specs, node.params)
    return fitted(graph, node.command, results, specs)


def fitted(
    graph: Builder, command: Command, results: Sequence[Value], specs: Sequence[TensorSpec | None]
) -> list[Value]:
    """A body's results in the shapes and types that its command's tensor-auto states."""
    names = command.outputs.names(command.outputs.arity_for(len(specs)))
    return [
        _fit(graph, command, value, spec, name) if spec else ABSENT
        for value, spec, name in zip(results, specs, names, strict=True)
    ]


def _fit(graph: Builder, command: Command, value: Value, spec: TensorSpec, name: str) -> Value:
    if not value and not command.is_backward:
        raise GraphError(f"the body gave nothing for output {name}")
    value = value or graph.number(0.0)
    have = graph.specs[value]
    if (have.shape, have.dtype, have.weak) == (spec.shape, spec.dtype, False):
        return value
    if not (command.is_backward or may_stretch(have.shape, spec.shape)):
        raise ShapeError(f"the body gave {have} for output {name}, but tensor-auto says {spec}")
    if spec.dtype in FLOATS and have.dtype in FLOATS:
        return graph.stretch(value, graph.placeholder(spec))
    (value,) = graph.append(builtin("cast"), [value], params={"dtype": spec.dtype})
    return graph.append(builtin("broadcast_to"), [value], params={"shape": spec.shape})[0]


def is_inlined(command: Command) -> bool:
    """Whether a call adds the command's body in place of a node: it has nothing else of its own."""
    if not isinstance(command.body, Definition) or not command.runs_by_body:
        return False
    if command.onnx or command.no_gradient or command.reads.choices:
        return False
    backward = command.registry.backward_of(command, derive=False)
    return backward is None or isinstance(backward.body, TracedGradients)


def inline(
    graph: Builder,
    command: Command,
    inputs: Sequence[Value],
    outputs: int | None,
    params: Mapping[str, Any],
) -> tuple[Value, ...]:
    """Check a call of a definition as any other, and add its body's nodes.

    A float parameter may be a 0-d symbol. A traced number stays so unless the body needs its value.
    """
    symbols: dict[str, Any] = {}
    numbers: dict[str, Any] = {}
    for name in command.number_params:
        value = params.get(name)
        if isinstance(value, Symbol):
            symbols[name] = _as_parameter(graph, name, value, inputs)
        elif isinstance(value, TracedNumber) and not isinstance(value.example, bool):
            numbers[name] = _within_bounds(value, command.params[name])
    # The record checks plain numbers, so these stand in for the others.
    plain = {**params, **{name: _allowed_value(command.params[name]) for name in symbols}}
    if numbers:
        examples = pinned(plain | {name: number.example for name, number in numbers.items()})
        # The next try gives the body plain numbers, so an error that is real comes from that.
        with suppress(Exception):
            return _inline(graph, command, inputs, outputs, examples, symbols | numbers)
    try:
        return _inline(graph, command, inputs, outputs, pinned(plain), symbols)
    except Exception:
        if symbols or not has_names([graph.specs[value] for value in inputs]):
            raise
    # The body may need sizes. As a node, it is expanded when a call gives them.
    return graph.append(command, inputs, outputs, pinned(params))


def _within_bounds(number: TracedNumber, param: Param) -> TracedNumber:
    """The number as the parameter takes it. Past a bound, it is traced again and refused."""
    if param.at_least is not None:
        (number >= param.at_least).pin()
    if param.below is not None:
        (number < param.below).pin()
    return number * 1.0 if param.type is float else number


def _allowed_value(param: Param) -> Any:
    if not param.required and param.default is not None:
        return param.default
    if param.at_least is None and param.below is not None:
        return param.below - 1
    return 1.0 if param.at_least is None else param.at_least


def _as_parameter(graph: Builder, name: str, symbol: Symbol, inputs: Sequence[Value]) -> Symbol:
    """A symbol that stands for a number, in a type that does not widen the tensors beside it."""
    value = graph.own(symbol, f"parameter {name}")
    if symbol.shape:
        raise ShapeError(f"parameter {name} is one number, but has shape {symbol.shape}")
    dtype = promote([*(graph.specs[operand] for operand in inputs), WEAK_FLOAT])
    return Symbol(graph, graph.append(builtin("cast"), [value], params={"dtype": dtype})[0])


def has_names(specs: Sequence[TensorSpec | None]) -> bool:
    """Whether some dimension has no size yet."""
    return any(isinstance(size, str) for spec in specs if spec for size in spec.shape)


def pinned(params: Mapping[str, Any]) -> Mapping[str, Any]:
    """Parameters with the present value of each traced number, on which the trace now depends."""
    return {name: _pinned(value) for name, value in params.items()}


def _pinned(value: Any) -> Any:
    if type(value) in (list, tuple):
        return tuple(map(_pinned, value))
    return value.pin() if isinstance(value, TracedNumber) else value


def _inline(
    graph: Builder,
    command: Command,
    inputs: Sequence[Value],
    outputs: int | None,
    params: Mapping[str, Any],
    traced: Mapping[str, Any],
) -> tuple[Value, ...]:
    results: list[Value] = []
    first = len(graph.specs)

    def trace(operands: SlotSpecs, given: SlotSpecs, /, **bound: Any) -> Any:
        assert command.body
        by_slot = [value or ABSENT for value in command.inputs.spread(inputs, operands.arity)]
        for slot, value in enumerate(by_slot):
            if value in graph.placeholders:
                raise TensorError(
                    f"the values of {operands.label(slot)} are needed, but a TensorSpec was given"
                )
        # The body runs once. Tracing it again for its specs would double at each level of nesting.
        stated = not isinstance(command.infer, BodySpecs) and command.infer(
            operands, given, **bound
        )
        results.extend(call_body(graph, command.body, by_slot, given, {**bound, **traced}))
        return stated or [graph.specs[value] for value in results]

    specs = [graph.specs[value] for value in inputs]
    call = attrs.evolve(command, infer=trace).resolve(specs, outputs, params)
    made = fitted(graph, command, results, call.outputs)
    # A result that is an input needs a value of its own, or a gradient could not tell them apart.
    return tuple(
        graph.stretch(v, v) if v and v < first and graph.specs[v].dtype in FLOATS else v
        for v in made
    )


def include(graph: Builder, program: Computation, inputs: Mapping[str, Any]) -> dict[str, Symbol]:
    """Add a program's nodes as they are, with these operands for its inputs."""
    check_names(program, inputs)
    values = {ABSENT: ABSENT}
    sizes: dict[Any, Any] = {}
    for name, operand in inputs.items():
        declared = program.specs[program.inputs[name]]
        values[program.inputs[name]] = _bound(graph, name, operand, declared, sizes)
    for value, constant in program.constants.items():
        if isinstance(constant, TensorSpec):
            shape = substitute(constant.shape, sizes)
            values[value] = graph.placeholder(attrs.evolve(constant, shape=shape))
        elif isinstance(constant, int | float):
            values[value] = graph.number(constant)
        else:
            values[value] = graph.keep(constant)
    for operation, operands, outputs in program.nodes:
        params = {name: substitute(value, sizes) for name, value in operation.params.items()}
        mapped = [values[value] for value in operands]
        made = graph.append(operation.command, mapped, operation.output_mask, params)
        values.update(zip(outputs, made, strict=True))
    return {name: Symbol(graph, values[value]) for name, value in program.outputs.items()}


def _bound(
    graph: Builder, name: str, operand: Any, declared: TensorSpec, sizes: dict[Any, Any]
) -> Value:
    """The value for one of a program's inputs. `sizes` learns what its names stand for."""
    if not isinstance(operand, Symbol) and not (declared.weak and type(operand) in (int, float)):
        operand = as_array(name, operand, declared.dtype)
    value = graph.value_of(operand, f"input {name}")
    given = graph.specs[value]
    if given.weak and not declared.weak and (declared.dtype in FLOATS or given.dtype not in FLOATS):
        (value,) = graph.append(builtin("cast"), [value], params={"dtype": declared.dtype})
    elif given.dtype != declared.dtype or given.weak != declared.weak:
        wanted = f"a Python {declared.dtype[:-2]}" if declared.weak else declared.dtype
        raise DTypeError(f"input {name}: it is declared as {wanted}, but was given {given.dtype}")
    for dimension, size in zip(declared.shape, given.shape, strict=False):
        if isinstance(dimension, str):
            sizes.setdefault(dimension, size)
    if substitute(declared.shape, sizes) != given.shape:
        raise ShapeError(
            f"input {name}: it is declared with shape {declared.shape}, which here is "
            f"{substitute(declared.shape, sizes)}, but was given {given.shape}"
        )
    return value

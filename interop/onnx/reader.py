"""Builds a graph from an ONNX model, in one pass that checks each node as it comes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import Any, TypeVar

from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, defs

from ...graph.graph import Graph
from ...graph.nodes import MAX_NODES
from ...graph.program import Program
from ...graph.symbols import Symbol
from ...registry.catalog import BUILTIN, DEFAULT, Registry
from ...registry.command import Command
from ...registry.errors import Error, FormatError, LimitError
from ...registry.masks import check_slot_count, mask_of
from ...registry.shapes import may_equal
from ...registry.specs import MAX_RANK, TensorSpec
from ...runtime.tensors import Array
from . import values
from .imports import ATTRIBUTES, TRANSLATIONS, Named
from .schemas import UNKNOWN, attribute_type, attributes_of, check_types
from .values import checked_text, quoted

Part = TypeVar("Part", NodeProto, TensorProto, ValueInfoProto)

_STANDARD_DOMAINS = ("", "ai.onnx")


def parse(contents: bytes) -> ModelProto:
    """The model in a file's bytes."""
    try:
        model: ModelProto = ModelProto.FromString(contents)
    except (DecodeError, UnicodeDecodeError):
        raise FormatError("it is no ONNX file, or it is truncated or damaged") from None
    if not (model.ir_version and model.HasField("graph") and model.opset_import):
        raise FormatError("it is no ONNX file, or it is truncated: it lacks a graph or a version")
    if len(model.graph.node) > MAX_NODES:
        raise LimitError(f"{len(model.graph.node):,} nodes are past the limit of {MAX_NODES:,}")
    return model


class Reader:
    """One reading of a model.

    `given` names the inputs that a call supplies in place of their initializers, and `settings`
    has the values of the inputs that are shapes or axes. Nodes that wait for such values are
    checked as far as they can be, and left out.
    """

    def __init__(
        self,
        model: ModelProto,
        registry: Registry,
        given: Iterable[str] = (),
        settings: Mapping[str, Array] | None = None,
    ) -> None:
        self.inputs: dict[str, TensorSpec] = {}
        """The inputs that a call must give."""
        self.optional: dict[str, TensorSpec] = {}
        """The inputs that have an initializer."""
        self.setting_names: set[str] = set()
        """The inputs, of either kind, that are a shape or axes."""
        self.outputs: dict[str, TensorSpec] = {}
        self._model, self._registry = model, registry
        self._given, self._settings = frozenset(given), settings or {}
        self._graph = Graph(stabilize=False)
        self._names: dict[str, Named] = {}
        self._commands: dict[str, Command] = {}
        self._opsets = {
            "" if entry.domain in _STANDARD_DOMAINS else entry.domain: entry.version
            for entry in model.opset_import
        }
        self._numbers = count(1)
        graph = model.graph
        if graph.sparse_initializer:
            raise FormatError("it has sparse initializers, and nnc has only dense tensors")
        self._each("initializer", graph.initializer, self._read_initializer)
        self._each("input", graph.input, self._read_input)
        self._each("node", graph.node, self._read_node)
        self._each("value", graph.value_info, self._check_type)
        self._each("output", graph.output, self._read_output)
        if not self.outputs:
            raise FormatError("its graph has no output")

    def program(self) -> Program | None:
        """The program, unless an output waits for a shape or axes."""
        symbols = {name: self._names[name].operand for name in self.outputs}
        return None if None in symbols.values() else self._graph.compile(**symbols)

    def constant(self, values: Array) -> Named:
        symbol = self._graph.constant(values)
        return Named(symbol.dtype, symbol, values)

    def call(self, operator: str, inputs: Sequence[Named], **params: Any) -> Named:
        operands = [named.operand for named in inputs]
        if None in operands:
            return Named(inputs[-1].dtype, None)
        made = self._graph.add_node(self._command_for(operator), operands, 1, params)
        return self._result(made[0])

    def integers(self, named: Named, role: str) -> tuple[int, ...] | None:
        if named.input_name is None and named.values is None:
            raise FormatError(f"its {role} is computed; nnc takes a constant or a graph input")
        if named.operand.ndim != 1:
            raise FormatError(f"its {role} has shape {named.operand.shape}, but must be 1-D")
        if named.input_name is not None:
            self.setting_names.add(named.input_name)
        if named.values is not None and len(named.values) > MAX_RANK:
            raise LimitError(f"its {role} is past the limit of rank {MAX_RANK}")
        return None if named.values is None else tuple(named.values.tolist())

    def _each(self, kind: str, parts: Iterable[Part], read: Callable[[Part], None]) -> None:
        for position, part in enumerate(parts):
            try:
                read(part)
            except Error as error:
                raise type(error)(f"{_label(kind, position, part)}: {error}") from None

    def _define(self, name: str, named: Named) -> None:
        if not checked_text(name):
            raise FormatError("it has no name")
        if name in self._names:
            raise FormatError(f"{quoted(name)} is defined twice")
        self._names[name] = named

    def _find(self, name: str) -> Named:
        if name in self._names:
            return self._names[name]
        if any(name in node.output for node in self._model.graph.node):
            raise FormatError(
                f"it needs {quoted(name)} before any node makes it: "
                "the graph has a cycle, or its nodes are out of order"
            )
        raise FormatError(f"nothing defines {quoted(name)}")

    def _result(self, value: int) -> Named:
        symbol = Symbol(self._graph, value)
        return Named(symbol.dtype, symbol)

    @cached_property
    def _dimension_names(self) -> set[str]:
        shapes = (info.type.tensor_type.shape for info in self._model.graph.input)
        return {dimension.dim_param for shape in shapes for dimension in shape.dim}

    def _new_dimension_name(self) -> str:
        names = (f"dim{number}" for number in self._numbers)
        return next(name for name in names if name not in self._dimension_names)

    def _read_initializer(self, tensor: TensorProto) -> None:
        self._define(tensor.name, self.constant(values.read_tensor(tensor)))

    def _read_input(self, info: ValueInfoProto) -> None:
        name, spec = checked_text(info.name), values.read_spec(info, self._new_dimension_name)
        if name in self.inputs or name in self.optional:
            raise FormatError("it is declared twice")
        default = self._names.pop(name, None)
        if default is not None:
            _check_declared(spec, default.operand.spec, "its initializer")
        (self.inputs if default is None else self.optional)[name] = spec
        if default is None or name in self._given:
            symbol = self._graph.input(name, spec.shape, spec.dtype, spec.format)
            default = Named(spec.dtype, symbol, self._settings.get(name))
        self._define(name, default._replace(input_name=name))

    def _check_type(self, info: ValueInfoProto) -> None:
        named = self._names.get(info.name)
        if named and info.type.WhichOneof("value"):
            declared = values.read_dtype(info)
            if named.dtype not in (declared, UNKNOWN):
                raise FormatError(f"it is declared as {declared}, but it is {named.dtype}")

    def _read_output(self, info: ValueInfoProto) -> None:
        name, named = info.name, self._find(info.name)
        if name in self.inputs or name in self.optional:
            raise FormatError("it has the name of an input: put an Identity node between them")
        _check_tensor(name, named)
        self._check_type(info)
        if named.operand is None:
            self.outputs[name] = values.read_spec(info, self._new_dimension_name)
            return
        self.outputs[name] = named.operand.spec
        # A declared shape can only be a guess where a call chooses the shape or axes.
        if info.type.tensor_type.HasField("shape") and not self.setting_names:
            _check_declared(values.read_spec(info, lambda: "?"), named.operand.spec, "it")

    def _read_node(self, node: NodeProto) -> None:
        operator, names = checked_text(node.op_type), node.output[:]
        check_slot_count(max(len(node.input), len(names)), "it")
        inputs = [self._find(name) if name else None for name in node.input]
        if len({attribute.name for attribute in node.attribute}) < len(node.attribute):
            raise FormatError("it has an attribute twice")
        if node.domain in _STANDARD_DOMAINS:
            made = self._standard_node(node, operator, inputs)
        elif node.domain == values.DOMAIN:
            made = self._domain_node(node, operator, inputs)
        else:
            raise FormatError(f"nnc has no operators of the domain {quoted(node.domain)}")
        for slot, name in enumerate(names):
            if name:
                named = made[slot] if slot < len(made) else None
                if named is None:
                    raise FormatError(f"it has no result to give the name {quoted(name)}")
                self._define(name, named)

    def _opset(self, domain: str, oldest: int, newest: int) -> int:
        version: int | None = self._opsets.get(domain)
        title = f"the domain {domain}" if domain else "the standard opset"
        if version is None:
            raise FormatError(f"the file is truncated, or does not import {title}")
        if not oldest <= version <= newest:
            known = oldest if oldest == newest else f"{oldest} to {newest}"
            raise FormatError(f"the file has version {version} of {title}; nnc reads {known}")
        return version

    @cached_property
    def _standard_opset(self) -> int:
        return self._opset("", values.OLDEST_OPSET, defs.onnx_opset_version())

    def _standard_node(
        self, node: NodeProto, operator: str, inputs: list[Named | None]
    ) -> Sequence[Named | None]:
        opset, translate = self._standard_opset, TRANSLATIONS.get(operator)
        command = None if translate else self._command_for(operator)
        for name, named in zip(node.input, inputs, strict=True):
            _check_tensor(name, named)
        types = tuple([named and named.dtype for named in inputs])
        check_types(
            operator, opset, types, tuple([(name and UNKNOWN) or None for name in node.output])
        )
        known = command.params if command else ATTRIBUTES.get(operator, ())
        attributes = {a.name: _attribute(operator, opset, a, known) for a in node.attribute}
        if command is None:
            return [TRANSLATIONS[operator](self, *inputs, **attributes)]
        for name, formal in attributes_of(operator, opset).items():
            if name in known and name not in attributes and formal.default_value.type:
                attributes[name] = values.read_attribute(formal.default_value)
        params = {
            name: bool(value) if command.params[name].type is bool else value
            for name, value in attributes.items()
        }
        made = self._add(command, inputs, node.output, params)
        check_types(
            operator, opset, types, tuple([n and n.dtype for n in made[: len(node.output)]])
        )
        return made

    def _domain_node(
        self, node: NodeProto, operator: str, inputs: list[Named | None]
    ) -> Sequence[Named | None]:
        self._opset(values.DOMAIN, values.DOMAIN_VERSION, values.DOMAIN_VERSION)
        params = {checked_text(a.name): values.from_json(a.s) for a in node.attribute}
        if operator not in (values.NUMBER, values.SPEC):
            command = self._registry.find(operator) or DEFAULT.get(operator)
            if "dtype" in command.params and command.onnx == "ReduceSum" and inputs and inputs[0]:
                params.setdefault("dtype", inputs[0].dtype)  # version 0.1 kept the input's type
            return self._add(command, inputs, node.output, params)
        if inputs:
            raise FormatError("it takes no inputs")
        if operator == values.NUMBER:
            if params.keys() != {"value"} or type(params["value"]) not in (int, float):
                raise FormatError("it needs one attribute, value, with a number")
            symbol = self._graph.constant(params["value"])
            return [Named(symbol.dtype, symbol)]
        if params.keys() != {"shape", "dtype", "format", "weak"} or params["weak"] not in (0, 1):
            raise FormatError("it needs the attributes shape, dtype, format and weak")
        spec = TensorSpec(**params)
        return [Named(spec.dtype, spec)]

    def _add(
        self,
        command: Command,
        inputs: Sequence[Named | None],
        outputs: Sequence[str],
        params: Mapping[str, Any],
    ) -> Sequence[Named | None]:
        if not command.inputs.groups and len(inputs) > command.inputs.count():
            raise FormatError(f"it has {len(inputs)} inputs, but the slots are: {command.inputs}")
        if any(named and named.operand is None for named in inputs):
            return [Named(UNKNOWN, None) if name else None for name in outputs]
        operands = [named and named.operand for named in inputs]
        made = self._graph.add_node(command, operands, mask_of(map(bool, outputs)), params)
        return [self._result(value) if value else None for value in made]

    def _command_for(self, operator: str) -> Command:
        """The first command that was declared with this operator."""
        if operator not in self._commands:
            if operator.partition(":")[0] not in TRANSLATIONS:
                DEFAULT.load_plugins()
            for command in (*BUILTIN.commands(), *DEFAULT.loaded(), *self._registry.loaded()):
                if command.onnx:
                    self._commands.setdefault(command.onnx, command)
        if operator not in self._commands:
            raise FormatError(
                f"no command has this operator; nnc reads {', '.join(sorted(TRANSLATIONS))}"
            )
        return self._commands[operator]


def _attribute(operator: str, opset: int, attribute: AttributeProto, known: Iterable[str]) -> Any:
    name = quoted(attribute.name)
    formal = attributes_of(operator, opset).get(attribute.name)
    if formal is None:
        raise FormatError(f"it has no attribute {name} in opset {opset}")
    if attribute.type != attribute_type(formal):
        kind = AttributeProto.AttributeType.Name(attribute_type(formal))
        raise FormatError(f"attribute {name} must be of type {kind}")
    if attribute.name not in known:
        raise FormatError(f"nnc cannot follow attribute {name}")
    return values.read_attribute(attribute)


def _check_tensor(name: str, named: Named | None) -> None:
    operand = named and named.operand
    if isinstance(operand, TensorSpec) or (isinstance(operand, Symbol) and operand.spec.weak):
        raise FormatError(f"{quoted(name)} is no tensor, and only the nnc domain can take it")


def _check_declared(declared: TensorSpec, found: TensorSpec, what: str) -> None:
    if declared.dtype != found.dtype or not may_equal(declared.shape, found.shape):
        raise FormatError(
            f"it is declared as {declared.dtype} {declared.shape}, "
            f"but {what} is {found.dtype} {found.shape}"
        )


def _label(kind: str, position: int, part: NodeProto | TensorProto | ValueInfoProto) -> str:
    if not isinstance(part, NodeProto):
        return f"{kind} {quoted(part.name)}"
    operator = quoted(part.op_type).strip("'")
    if part.name:
        return f"node {quoted(part.name)} ({operator})"
    makes = f", which makes {quoted(part.output[0])}" if part.output else ""
    return f"node {position} ({operator}{makes})"

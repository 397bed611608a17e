"""Builds a graph from an ONNX model, in one pass that checks each node as it comes."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple, TypeVar

import attrs
import numpy as np
from onnx import AttributeProto, FunctionProto, NodeProto, ValueInfoProto, defs

from ...graph.graph import Graph
from ...graph.nodes import MAX_NODES, Computation, Value
from ...graph.symbols import Symbol
from ...registry.catalog import builtin
from ...registry.command import Command
from ...registry.dimensions import substitute
from ...registry.dtypes import FLOATS
from ...registry.errors import Error, FormatError, LimitError, ShapeError
from ...registry.masks import check_slot_count, mask_of
from ...registry.shapes import may_equal
from ...registry.specs import TensorSpec, spec_of
from ...runtime.tensors import Array
from . import domain, functions, schemas, values
from .operators import OPERATORS, sizes
from .operators.table import NeedsSizesError, Operator
from .schemas import UNKNOWN
from .source import Source, located
from .tensors import Tensor
from .values import checked_text, quoted

Part = TypeVar("Part", NodeProto, ValueInfoProto)
Tensors = Sequence[Tensor | None]


class Choices(NamedTuple):
    """What one call settles about a model."""

    given: Collection[str] = ()
    """The initializers that it replaces."""
    settings: Mapping[str, Array] = {}
    """The values of the inputs that decide a shape or axes."""
    sizes: Mapping[str, int] = {}
    """The size of each named dimension."""


class _Scope(NamedTuple):
    """The graph, or one call of a function."""

    names: dict[str, Tensor | None]
    nodes: Sequence[NodeProto]
    versions: Mapping[str, int]


class Reader:
    """One reading of a model. A node that waits for a call is checked as far as it can be."""

    def __init__(self, source: Source, commands: domain.Commands, choices: Choices) -> None:
        self.inputs: dict[str, TensorSpec] = {}
        """The inputs that a call must give."""
        self.optional: dict[str, TensorSpec] = {}
        """The inputs that have an initializer."""
        self.weights: dict[str, Array] = {}
        """The float initializers, which a call may replace too."""
        self.settings: set[str] = set()
        """Those of all three whose values decide a shape or axes."""
        self.outputs: dict[str, TensorSpec] = {}
        self.stored_names: dict[Value, str] = {}
        """The name of each constant that is an initializer."""
        self._source, self._commands, self._choices = source, commands, choices
        self._graph = Graph(stabilize=False)
        self._functions = functions.local_functions(source.model)
        self._missing: set[str] = set()
        self._traced: set[Tensor] = set()
        self._node_numbers, self._dimension_numbers = count(1), count(1)

        graph = source.model.graph
        self._main = _Scope({}, graph.node, functions.versions_of(source.model.opset_import))
        self._dimension_names = {
            size.dim_param for info in graph.input for size in info.type.tensor_type.shape.dim
        }
        _each("input", graph.input, self._read_input)
        self._read_initializers({info.name for info in graph.output})
        self._read_nodes(self._main)
        if self._missing:
            raise FormatError(f"nnc lacks operators that it needs: {_listed(self._missing)}")
        _each("value", graph.value_info, self._check_type)
        _each("output", graph.output, self._read_output)
        if not self.outputs:
            raise FormatError("its graph has no output")

    def computation(self) -> Computation | None:
        """What the model computes, unless an output waits for a call."""
        symbols = {name: self._find(name, self._main).operand for name in self.outputs}
        if any(symbol is None for symbol in symbols.values()):
            return None
        return self._graph.computation(symbols)

    def _new_dimension_name(self) -> str:
        names = (f"dim{number}" for number in self._dimension_numbers)
        return next(name for name in names if name not in self._dimension_names)

    def _read_input(self, info: ValueInfoProto) -> None:
        name, spec = checked_text(info.name), values.read_spec(info, self._new_dimension_name)
        if name in self._main.names:
            raise FormatError("it is declared twice")
        default = self._source.initializers.get(name)
        if default is not None:
            _check_declared(spec, spec_of(default), "its initializer")
        (self.inputs if default is None else self.optional)[name] = spec
        _define(name, self._replaceable(name, spec, default), self._main)

    def _read_initializers(self, output_names: Collection[str]) -> None:
        for name, array in self._source.initializers.items():
            spec = spec_of(array)
            if spec.dtype in FLOATS and name not in output_names:
                self.weights[name] = array
            if name in self.weights and name not in self.optional:
                self._main.names[name] = self._replaceable(name, spec, array)
            elif name not in self.optional:
                self._main.names[name] = self._stored(name, array)

    def _replaceable(self, name: str, spec: TensorSpec, default: Array | None) -> Tensor:
        if default is not None and name not in self._choices.given:
            return attrs.evolve(self._stored(name, default), input_name=name)
        shape = substitute(spec.shape, self._choices.sizes)
        symbol = self._graph.input(name, shape, spec.dtype, spec.format, weak=spec.weak)
        if name in self._choices.settings:
            return Tensor.of(self._choices.settings[name])
        return Tensor(spec.dtype, symbol, input_name=name)

    def _stored(self, name: str, array: Array) -> Tensor:
        symbol = Symbol(self._graph, self._graph.keep(array))
        self.stored_names[symbol.value] = name
        return Tensor(symbol.spec.dtype, symbol, array)

    def _find(self, name: str, scope: _Scope) -> Tensor:
        if tensor := scope.names.get(name):
            return tensor
        if any(name in node.output for node in scope.nodes):
            raise FormatError(
                f"it needs {quoted(name)} before any node makes it: "
                "the graph has a cycle, or its nodes are out of order"
            )
        raise FormatError(f"nothing defines {quoted(name)}")

    def _check_type(self, info: ValueInfoProto) -> None:
        tensor = self._main.names.get(info.name)
        if tensor and info.type.WhichOneof("value"):
            declared = values.read_dtype(info)
            if tensor.dtype not in (declared, UNKNOWN):
                raise FormatError(f"it is declared as {declared}, but it is {tensor.dtype}")

    def _read_output(self, info: ValueInfoProto) -> None:
        name, tensor = checked_text(info.name), self._find(info.name, self._main)
        if name in self.inputs or name in self.optional:
            raise FormatError("it has the name of an input: put an Identity node between them")
        _check_tensor(name, tensor)
        self._check_type(info)
        has_shape = info.type.tensor_type.HasField("shape")
        if tensor.waits:
            if has_shape:
                self.outputs[name] = values.read_spec(info, self._new_dimension_name)
            else:  # only a call will tell even its rank
                dtype = values.read_dtype(info) if tensor.dtype == UNKNOWN else tensor.dtype
                self.outputs[name] = TensorSpec(("...",), dtype)
            return
        self.outputs[name] = tensor.in_graph(self._graph).spec
        # A declared shape can only be a guess where a call chooses the shape or axes.
        if has_shape and not (self.settings or any(self._choices)):
            _check_declared(values.read_spec(info, lambda: "?"), self.outputs[name], "it")

    def _read_nodes(self, scope: _Scope, nodes: Iterable[NodeProto] | None = None) -> None:
        _each("node", scope.nodes if nodes is None else nodes, lambda n: self._read_node(n, scope))

    def _read_node(self, node: NodeProto, scope: _Scope) -> None:
        if next(self._node_numbers) > 2 * MAX_NODES:
            raise LimitError(f"functions expand the graph past its limit of {MAX_NODES:,} nodes")
        check_slot_count(max(len(node.input), len(node.output)), "it")
        inputs = [
            scope.names.get(name) if not name or name in scope.names else self._find(name, scope)
            for name in node.input
        ]
        if len({attribute.name for attribute in node.attribute}) < len(node.attribute):
            raise FormatError("it has an attribute twice")
        try:
            made = self._results(node, inputs, scope.versions)
        except Error:
            if not self._missing:  # else the list of missing operators is of more use
                raise
            made = _waiting(node)
        for slot, name in enumerate(node.output):
            if name:
                tensor = made[slot] if slot < len(made) else None
                if tensor is None:
                    raise FormatError(f"nnc has no result to give the name {quoted(name)}")
                _define(name, tensor, scope)

    def _results(self, node: NodeProto, inputs: Tensors, versions: Mapping[str, int]) -> Tensors:
        name = checked_text(node.op_type)
        function = self._functions.get(functions.key_of(node))
        if node.domain == domain.DOMAIN:
            version = _version(versions, domain.DOMAIN, 1, domain.VERSION)
            return self._domain_node(node, inputs, version, function)
        if node.domain in values.STANDARD_DOMAINS:
            opset = _version(versions, "", values.OLDEST_OPSET, defs.onnx_opset_version())
            schema = schemas.schema_of(name, opset)
            if name in OPERATORS and (schema or not function):
                return self._standard_node(node, inputs, opset, OPERATORS[name])
            if schema and (command := self._commands.with_operator(name)):
                return self._declared_node(node, inputs, opset, command)
            if functions.has_body(schema):
                types = _checked_types(node, inputs, opset)
                if any(tensor and tensor.dtype == UNKNOWN for tensor in inputs):
                    return _waiting(node, inputs, types)
                _attributes(node, opset, schemas.attributes_of(name, opset))
                function = functions.schema_body(node, opset, inputs)
        if function is not None:
            return self._call(function, node, inputs, versions)
        prefix = "" if node.domain in values.STANDARD_DOMAINS else f"{node.domain}."
        self._missing.add(prefix + name)
        return _waiting(node)

    def _call(
        self, function: FunctionProto, node: NodeProto, inputs: Tensors, versions: Mapping[str, int]
    ) -> Tensors:
        if len(inputs) > len(function.input):
            raise FormatError(f"it has {len(inputs)} inputs, but takes {len(function.input)}")
        names = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        own_versions = functions.versions_of(function.opset_import)
        scope = _Scope(names, function.node, {**versions, **own_versions})
        self._read_nodes(scope, functions.nodes_of(function, node))
        return [scope.names.get(name) for name in function.output]

    def _standard_node(
        self, node: NodeProto, inputs: Tensors, opset: int, operator: Operator
    ) -> Tensors:
        name = node.op_type
        types = _checked_types(node, inputs, opset)
        attributes = _attributes(node, opset, operator.keywords)
        roles = zip(schemas.input_names(name, opset), inputs, strict=False)
        known = {role: tensor for role, tensor in roles if tensor and role in operator.known}
        for tensor in known.values():
            self.settings.update(tensor.inputs_behind(self._traced))
        parents = tuple(inputs) if operator.reads_values else ()
        try:
            if any(tensor and tensor.waits for tensor in inputs) or self._lacks_values(known):
                raise NeedsSizesError
            folded = sizes.fold(name, [t.values if t else None for t in inputs], attributes)
            if folded is None:
                results = self._translate(node, inputs, opset, operator, attributes, known)
        except NeedsSizesError:
            return _waiting(node, parents, _types_by_attributes(name, attributes) or types)
        made = list(map(Tensor.of, results if folded is None else [folded]))
        if name == "Identity" and inputs[0]:
            made[0].values = inputs[0].values
        for tensor in made:
            tensor.parents = parents
        return made

    def _lacks_values(self, known: Mapping[str, Tensor]) -> bool:
        """Whether a tensor that decides the graph follows from an input that has no value yet."""
        unknown = [tensor for tensor in known.values() if tensor.values is None]
        if not unknown or not self.settings:
            return False
        behind = {name for tensor in unknown for name in tensor.inputs_behind(set())}
        return not behind.isdisjoint(self._graph.inputs)

    def _translate(
        self,
        node: NodeProto,
        inputs: Tensors,
        opset: int,
        operator: Operator,
        attributes: Mapping[str, Any],
        known: Mapping[str, Tensor],
    ) -> Sequence[Any]:
        graph, roles = self._graph, schemas.input_names(node.op_type, opset)
        operands = [
            tensor and tensor.in_graph(graph)
            for slot, tensor in enumerate(inputs)
            if slot >= len(roles) or roles[slot] not in operator.known
        ]
        context = {
            "graph": graph,
            "opset": opset,
            "output_count": len(node.output),
            "dtype": inputs[0].dtype if inputs and inputs[0] else None,
        }
        keywords = {name: value for name, value in context.items() if name in operator.keywords}
        keywords |= {role: tensor.as_argument(role, graph) for role, tensor in known.items()}
        try:
            results = operator.translate(*operands, **attributes, **keywords)
        except ShapeError:
            if any(tensor.has_names for tensor in known.values()):
                raise NeedsSizesError from None
            raise
        return results if isinstance(results, list | tuple) else [results]

    def _declared_node(
        self, node: NodeProto, inputs: Tensors, opset: int, command: Command
    ) -> Tensors:
        """A standard node that a command claims with `onnx=`."""
        _checked_types(node, inputs, opset)
        params = {
            name: bool(value) if command.params[name].type is bool else value
            for name, value in _attributes(node, opset, command.params).items()
        }
        made = self._add(command, inputs, node, params)
        types = [[tensor and tensor.dtype for tensor in side] for side in (inputs, made)]
        schemas.check_types(node.op_type, opset, (*types[0],), (*types[1][: len(node.output)],))
        return made

    def _domain_node(
        self, node: NodeProto, inputs: Tensors, version: int, function: FunctionProto | None
    ) -> Tensors:
        name, params = domain.name_of(node.op_type), domain.read_attributes(node.attribute)
        if name in (domain.NUMBER, domain.SPEC):
            if inputs[name == domain.SPEC :]:  # a spec's one input is for other runtimes
                raise FormatError("it has too many inputs")
            return [self._number(params) if name == domain.NUMBER else self._spec(params)]
        if not domain.is_users(name, params, version):
            return self._add(builtin(name), inputs, node, params, version)
        if command := self._commands.named(name):
            params.pop(domain.OWNER, None)
            return self._add(command, inputs, node, params, version)
        if function is None:
            raise FormatError(
                f"no command is named {quoted(name)} among yours: the program that wrote the file "
                "declared it, so import that declaration first, or pass its registry"
            )
        return self._call(function, node, inputs, self._main.versions)

    def _number(self, params: Mapping[str, Any]) -> Tensor:
        if params.keys() != {"value"} or type(params["value"]) not in (int, float):
            raise FormatError("it needs one attribute, value, with a number")
        return Tensor.of(self._graph.constant(params["value"]))

    def _spec(self, params: Mapping[str, Any]) -> Tensor:
        if params.keys() != {"shape", "dtype", "format", "weak"} or params["weak"] not in (0, 1):
            raise FormatError("it needs the attributes shape, dtype, format and weak")
        spec = TensorSpec(**params)
        return Tensor(spec.dtype, attrs.evolve(spec, shape=self._sized(spec.shape)))

    def _sized(self, value: Any) -> Any:
        return substitute(value, self._choices.sizes)

    def _add(
        self,
        command: Command,
        inputs: Tensors,
        node: NodeProto,
        params: Mapping[str, Any],
        version: int = domain.VERSION,
    ) -> Tensors:
        if not command.inputs.groups and len(inputs) > command.inputs.count():
            raise FormatError(f"it has {len(inputs)} inputs, but the slots are: {command.inputs}")
        if any(tensor and tensor.waits for tensor in inputs):
            return _waiting(node, inputs)
        operands = [tensor and tensor.in_graph(self._graph) for tensor in inputs]
        wanted = mask_of(map(bool, node.output))
        params = {name: self._sized(value) for name, value in params.items()}
        if version == 1:
            operands, params = domain.upgraded(command, operands, wanted, params)
        made = self._graph.add_node(command, operands, wanted, params)
        return [
            attrs.evolve(Tensor.of(Symbol(self._graph, value)), parents=tuple(inputs))
            if value
            else None
            for value in made
        ]


def _each(kind: str, parts: Iterable[Part], read: Callable[[Part], None]) -> None:
    for position, part in enumerate(parts):
        with located(kind, position, part):
            read(part)


def _define(name: str, tensor: Tensor, scope: _Scope) -> None:
    if not checked_text(name):
        raise FormatError("it has no name")
    if name in scope.names:
        raise FormatError(f"{quoted(name)} is defined twice")
    scope.names[name] = tensor


def _waiting(node: NodeProto, parents: Tensors = (), types: schemas.Types = ()) -> Tensors:
    padded = (*types, *[None] * len(node.output))[: len(node.output)]
    return [Tensor(dtype or UNKNOWN, parents=tuple(parents)) for dtype in padded]


def _types_by_attributes(operator: str, attributes: Mapping[str, Any]) -> schemas.Types:
    """The output type of the two operators whose inputs do not imply it."""
    if operator == "ConstantOfShape":
        return (spec_of(attributes.get("value", np.float32(0))).dtype,)
    return (values.dtype_of(attributes["to"]),) if operator == "Cast" else ()


def _version(versions: Mapping[str, int], name: str, oldest: int, newest: int) -> int:
    title = f"the domain {name}" if name else "the standard opset"
    if name not in versions:
        raise FormatError(f"the file is truncated, or does not import {title}")
    if not oldest <= versions[name] <= newest:
        raise FormatError(
            f"the file has version {versions[name]} of {title}; nnc reads {oldest} to {newest}"
        )
    return versions[name]


def _checked_types(node: NodeProto, inputs: Tensors, opset: int) -> schemas.Types:
    for name, tensor in zip(node.input, inputs, strict=True):
        _check_tensor(name, tensor)
    given = tuple([tensor and tensor.dtype for tensor in inputs])
    wanted = tuple([UNKNOWN if name else None for name in node.output])
    return schemas.check_types(node.op_type, opset, given, wanted)


def _attributes(node: NodeProto, opset: int, followed: Collection[str]) -> dict[str, Any]:
    """The attributes with their defaults. One that nnc does not follow is refused, not ignored."""
    formals = schemas.attributes_of(node.op_type, opset)
    defaults = schemas.defaults_of(node.op_type, opset)
    found = {name: value for name, value in defaults.items() if name in followed}
    for attribute in node.attribute:
        name, formal = quoted(attribute.name), formals.get(attribute.name)
        if formal is None:
            raise FormatError(f"it has no attribute {name} in opset {opset}")
        if attribute.type != schemas.attribute_type(formal):
            kind = AttributeProto.AttributeType.Name(schemas.attribute_type(formal))
            raise FormatError(f"attribute {name} must be of type {kind}")
        if attribute.name not in followed:
            raise FormatError(f"nnc cannot follow attribute {name}")
        found[attribute.name] = values.read_attribute(attribute)
    for name, formal in formals.items():
        if name not in found and formal.required:
            raise FormatError(f"attribute {name} is missing")
    return found


def _check_tensor(name: str, tensor: Tensor | None) -> None:
    if tensor and tensor.is_number_or_spec:
        raise FormatError(f"{quoted(name)} is no tensor, and only the nnc domain can take it")


def _check_declared(declared: TensorSpec, found: TensorSpec, what: str) -> None:
    if declared.dtype != found.dtype or not may_equal(declared.shape, found.shape):
        raise FormatError(
            f"it is declared as {declared.dtype} {declared.shape}, "
            f"but {what} is {found.dtype} {found.shape}"
        )


def _listed(names: Collection[str]) -> str:
    return ", ".join(quoted(name).strip("'") for name in sorted(names))

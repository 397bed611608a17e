"""Writes a computation as an ONNX model."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import attrs
import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from ...graph.constants import exact_key
from ...graph.nodes import ABSENT, MAX_NODES, Computation, Node, Value
from ...registry.catalog import BUILTIN
from ...registry.dimensions import names_in
from ...registry.errors import Error, LimitError
from ...registry.specs import TensorSpec
from ...runtime.tensors import Array
from . import domain, equivalents, values
from .scopes import Address, File, Scope
from .terms import NoFormError, Sizes

_FIRST_IR_WITH_OVERLOADS = 10


def model_of(computation: Computation, stored_names: Mapping[Value, str]) -> ModelProto:
    """The model. Equal computations give equal bytes. Some constants may have names to keep."""
    file = File(values.OPSET)
    graph = _Graph(file, computation, stored_names)
    while file.needed_opset > file.opset:  # the other nodes must fit the later schemas too
        file = File(file.needed_opset)
        graph = _Graph(file, computation, stored_names)
    if len(graph.nodes) > MAX_NODES:
        raise LimitError(f"the file would have more than the limit of {MAX_NODES:,} nodes")
    model = ModelProto(producer_name="nnc", opset_import=file.imports(graph.nodes))
    model.functions.extend(file.functions.values())
    model.ir_version = helper.find_min_ir_version_for(model.opset_import[:1])
    if model.functions:
        model.ir_version = max(model.ir_version, _FIRST_IR_WITH_OVERLOADS)
    model.graph.name = "program"
    model.graph.node.extend(graph.nodes)
    for name, array in graph.initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    for field, named in (
        (model.graph.input, computation.inputs),
        (model.graph.output, computation.outputs),
        (model.graph.value_info, graph.uninferred),
    ):
        field.extend(values.write_spec(name, computation.specs[v]) for name, v in named.items())
    return model


class _ExactScope(Scope):
    """Nodes that load to the same bits: standard ones, or else those of the nnc domain."""

    def _write_other(self, node: Node, outputs: list[str]) -> None:
        """Write a node of the nnc domain, with a function if it can have one."""
        command = node.command
        domain.check_parameters(command, node.params)
        owner = {} if command.registry is BUILTIN else {domain.OWNER: "user"}
        inputs = [self._input_name(value) for value in node.inputs]
        call = _domain_node(command.name, inputs, outputs, {**node.params, **owner})
        alone = _alone(node, self.computation)
        slots = [
            exact_key(alone.constants.get(v, alone.specs.get(v))) for v in alone.nodes[0].inputs
        ]
        key = (
            node.operation,
            not self.outer,
            *slots,
            *[v in alone.constants for v in alone.nodes[0].inputs],
        )
        if key not in self.file.addresses:
            self.file.addresses[key] = self._define(call, alone)
        if address := self.file.addresses[key]:
            call.op_type, call.overload = address
        self.nodes.append(call)

    def _define(self, call: NodeProto, alone: Computation) -> Address | None:
        """Define the function of the one node of `alone`, if it can have one."""
        kind = _StandardBody if alone.nodes[0].command.registry is BUILTIN else _DefinitionBody
        names = {value: name for name, value in alone.inputs.items()}
        try:
            nodes = kind(self.file, alone, names).write(alone.outputs)
        except NoFormError:
            return None
        return self.file.add_function(call, nodes, bool(self.outer))

    def _input_name(self, value: Value) -> str:
        """The name of an input of the nnc domain, which may be a number or a spec."""
        constant = self.computation.constants.get(value)
        if constant is None or isinstance(constant, np.ndarray):
            return self._name(value)
        if isinstance(constant, TensorSpec) and any(names_in(constant.shape)):
            return self._spec_node(constant, self.nodes)
        if value not in self._constant_names:
            write = self._spec_node if isinstance(constant, TensorSpec) else self._number_node
            self._constant_names[value] = write(constant, self._first_nodes)
        return self._constant_names[value]

    def _number_node(self, number: Any, nodes: list[NodeProto]) -> str:
        call = _domain_node(domain.NUMBER, [], [self._new_name()], {"value": number})
        # The functions of the nodes that take it have the number in them already.
        call.op_type, call.overload = self.file.add_function(call, [], bool(self.outer))
        nodes.append(call)
        return str(call.output[0])

    def _spec_node(self, spec: Any, nodes: list[NodeProto]) -> str:
        """Other runtimes get an empty tensor that has its named dimensions."""
        inputs, body = [], []
        if any(names_in(spec.shape)):
            with suppress(NoFormError):
                inputs = [self._name_of(Sizes([*spec.shape, 0]))]
                body = [helper.make_node("ConstantOfShape", ["in0"], ["out0"])]
        call = _domain_node(
            domain.SPEC, inputs, [self._new_name()], attrs.asdict(spec, recurse=False)
        )
        call.op_type, call.overload = self.file.add_function(call, body, bool(self.outer))
        nodes.append(call)
        return str(call.output[0])


class _Graph(_ExactScope):
    """The model's own graph, whose constants are initializers."""

    def __init__(
        self, file: File, computation: Computation, stored_names: Mapping[Value, str]
    ) -> None:
        for name in (*computation.inputs, *computation.outputs):
            values.encodable(name)
        names = {value: name for name, value in computation.inputs.items()}
        super().__init__(file, computation, names)
        self._stored_names = {v: n for v, n in stored_names.items() if n not in self.taken}
        self.taken.update(stored_names.values())
        self.initializers: dict[str, Array] = {}
        self.uninferred: dict[str, Value] = {}
        """The results of the nnc domain, whose types other tools need to be told."""
        self._stored_bytes = 0
        self.write(computation.outputs)
        for name in computation.outputs:
            self.uninferred.pop(name, None)

    def _write_other(self, node: Node, outputs: list[str]) -> None:
        super()._write_other(node, outputs)
        self.uninferred.update({n: v for n, v in zip(outputs, node.outputs, strict=True) if v})

    def _name_for(self, value: Value) -> str:
        return self._stored_names.get(value) or self._new_name()

    def _store(self, name: str, array: Array) -> str:
        self._stored_bytes += array.nbytes
        values.check_file_size(self._stored_bytes)
        self.initializers[name] = array
        return name


class _Body(Scope):
    """A scope that can write a node as the nodes that it stands for."""

    def _write_expansion(self, node: Node, outputs: Sequence[str], kind: type[Scope]) -> None:
        try:
            inner = equivalents.expansion(node, self.computation)
        except (Error, TypeError, ValueError):  # a body may need sizes where the graph has names
            inner = None
        if inner is None:
            raise NoFormError
        names = {value: self._name(node.inputs[int(slot)]) for slot, value in inner.inputs.items()}
        results = {outputs[int(slot)]: value for slot, value in inner.outputs.items()}
        self.nodes += kind(self.file, inner, names, self).write(results)


class _DefinitionBody(_Body):
    """The function of a user's definition, from which nnc runs it if it is not declared."""

    def _write_node(self, node: Node, outputs: list[str]) -> None:
        self._write_expansion(node, outputs, _ExactScope)


class _StandardBody(_Body):
    """The function of a built-in command, in standard operators alone."""

    def _write_other(self, node: Node, outputs: list[str]) -> None:
        form = equivalents.in_operators(node)
        if not form or (operands := self._operands(node)) is None:
            self._write_expansion(node, outputs, _StandardBody)
            return
        for name, value in zip(outputs, node.outputs, strict=True):
            if value:
                self._emit(form(self.computation.specs[value], *operands, **node.params), [name])


def _alone(node: Node, within: Computation) -> Computation:
    """One node, with a value of its own for each slot. Numbers and specs stay constants."""
    slots = (*node.inputs, *node.outputs)
    numbered = [number if value else ABSENT for number, value in enumerate(slots, 1)]
    inputs, outputs = tuple(numbered[: len(node.inputs)]), tuple(numbered[len(node.inputs) :])
    constants = {new: within.constants.get(old) for new, old in zip(numbered, slots, strict=True)}
    return Computation(
        {new: within.specs[old] for new, old in zip(numbered, slots, strict=True) if old},
        {f"in{slot}": value for slot, value in enumerate(inputs) if value},
        {value: c for value, c in constants.items() if isinstance(c, int | float | TensorSpec)},
        (Node(node.operation, inputs, outputs),),
        {f"out{slot}": value for slot, value in enumerate(outputs) if value},
    )


def _domain_node(
    operator: str, inputs: Sequence[str], outputs: Sequence[str], fields: Mapping[str, Any]
) -> NodeProto:
    attributes = domain.write_attributes(fields)
    return NodeProto(
        op_type=operator, domain=domain.DOMAIN, input=inputs, output=outputs, attribute=attributes
    )

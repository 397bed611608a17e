"""Writes a program's definition as an ONNX model."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

import attrs
import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, helper, numpy_helper

from ...graph.nodes import MAX_NODES, Computation, Node, Operation, Value
from ...registry.errors import FormatError, LimitError
from ...registry.specs import TensorSpec
from ...runtime.scalars import NumberConverter
from ...runtime.tensors import Array
from ..files import check_file_size
from . import values
from .exports import Operand, Standard, standard_form
from .schemas import check_types


def model_of(definition: Computation) -> ModelProto:
    """The model. Equal definitions give equal bytes."""
    try:
        return _Writer(definition).model
    except UnicodeEncodeError as error:
        raise FormatError(f"ONNX needs names in UTF-8, and {error.object!r} has none") from None


class _Writer:
    """Goes from the outputs backwards, so that it writes only what some written node uses."""

    def __init__(self, definition: Computation) -> None:
        self.definition = definition
        self.model = ModelProto(ir_version=values.IR_VERSION, producer_name="nnc")
        self.graph = self.model.graph
        self.graph.name = "program"
        self.makers = {value: node for node in definition.nodes for value in node.outputs if value}
        self.names: dict[Value, str] = {value: name for name, value in definition.inputs.items()}
        self.numbers = count()
        self.small_constants: dict[tuple[TensorSpec, bytes], str] = {}
        self.attributes: dict[Operation, list[AttributeProto]] = {}
        self.stored_bytes = 0
        self.first_nodes: list[NodeProto] = []
        self.reversed_nodes: list[NodeProto] = []

        self._write_ends()
        for node in reversed(definition.nodes):
            if not self.names.keys().isdisjoint(node.outputs):
                self._write_node(node)
        nodes = self.first_nodes + self.reversed_nodes[::-1]
        if len(nodes) > MAX_NODES:
            raise LimitError(f"the file would have more than the limit of {MAX_NODES:,} nodes")
        self.graph.node.extend(nodes)
        self.model.opset_import.add(domain="", version=values.OPSET)
        if any(node.domain for node in nodes):
            self.model.opset_import.add(domain=values.DOMAIN, version=values.DOMAIN_VERSION)

    def _write_ends(self) -> None:
        specs = self.definition.specs
        for name, value in self.definition.inputs.items():
            self.graph.input.append(values.write_spec(name, specs[value]))
        for name, value in self.definition.outputs.items():
            self.graph.output.append(values.write_spec(name, specs[value]))
            if value in self.makers and value not in self.names:
                self.names[value] = name
            else:
                source = self._operand_name(self._operand(value, specs[value].dtype, name))
                self.reversed_nodes.append(_node("Identity", [source], [name]))

    def _write_node(self, node: Node) -> None:
        specs = self.definition.specs
        outputs = [self._name(value) for value in node.outputs]
        form = self._standard_form(node)
        if form is None:
            inputs = [self._name(value) for value in node.inputs]
            attributes = self._parameters(node.operation)
            self.reversed_nodes.append(
                _node(node.command.name, inputs, outputs, attributes, values.DOMAIN)
            )
            # Other tools cannot infer these, and need them for the standard nodes that follow.
            self.graph.value_info.extend(
                values.write_spec(name, specs[value])
                for name, value in zip(outputs, node.outputs, strict=True)
                if value and name not in self.definition.outputs
            )
            return
        inputs = [self._operand_name(operand) if operand else "" for operand in form.inputs]
        while form.chained and len(inputs) > 2:
            partial_result = self._new_name()
            self.reversed_nodes.append(
                _node(form.operator, [partial_result, inputs.pop()], outputs)
            )
            outputs = [partial_result]
        self.reversed_nodes.append(_node(form.operator, inputs, outputs, form.attributes))

    def _standard_form(self, node: Node) -> Standard | None:
        specs, constants = self.definition.specs, self.definition.constants
        command = node.command
        if not command.onnx or any(isinstance(constants.get(v), TensorSpec) for v in node.inputs):
            return None
        given = [specs[value] if value else None for value in node.inputs]
        dtypes = [spec.dtype if spec else None for spec in given]
        if any(spec and spec.weak for spec in given):
            dtypes = command.resolve(given, node.operation.output_mask, node.params).input_dtypes()
        operands = [
            self._operand(value, dtype, command.name) if dtype else None
            for value, dtype in zip(node.inputs, dtypes, strict=True)
        ]
        form = standard_form(command.onnx, operands, node.params)
        if form is None:
            return None
        inputs = tuple([operand and operand.spec.dtype for operand in form.inputs])
        outputs = tuple([specs[value].dtype if value else None for value in node.outputs])
        if form.chained:
            if len(set(inputs)) > 1:
                return None
            inputs = inputs[:2]
        try:
            check_types(form.operator, values.OPSET, inputs, outputs)
        except FormatError:
            return None
        return form

    def _operand(self, value: Value, dtype: str, user: str) -> Operand:
        """A value as a tensor. A Python number takes `dtype`, as it does when the node runs."""
        constant = self.definition.constants.get(value)
        if isinstance(constant, int | float):
            return Operand.of(NumberConverter(dtype, partial(str, user))(constant))
        array = constant if isinstance(constant, np.ndarray) else None
        return Operand(self.definition.specs[value], value, array, self._column(value))

    def _column(self, value: Value) -> Operand | None:
        """The indices of a ScatterND that was loaded, from before they lost their last axis."""
        maker = self.makers.get(value)
        if maker and maker.command.onnx == "ReduceSum":
            source = self.definition.specs[maker.inputs[0]]
            if (maker.params["axes"], maker.params["keepdims"]) == ((-1,), False) and source.shape[
                -1
            ] == 1:
                return Operand(source, maker.inputs[0])
        return None

    def _operand_name(self, operand: Operand) -> str:
        if operand.array is None or operand.value:
            return self._name(operand.value)
        key = operand.spec, operand.array.tobytes()
        if key not in self.small_constants:
            self.small_constants[key] = self._store(self._new_name(), operand.array)
        return self.small_constants[key]

    def _name(self, value: Value) -> str:
        if not value or value in self.names:
            return self.names.get(value, "")
        name = self.names[value] = self._new_name()
        constant = self.definition.constants.get(value)
        if isinstance(constant, np.ndarray):
            self._store(name, constant)
        elif constant is not None:
            operator, fields = (
                (values.SPEC, attrs.asdict(constant))
                if isinstance(constant, TensorSpec)
                else (values.NUMBER, {"value": constant})
            )
            self.first_nodes.append(_node(operator, [], [name], _as_json(fields), values.DOMAIN))
        return name

    def _new_name(self) -> str:
        while True:
            name = f"t{next(self.numbers)}"
            if name not in self.definition.inputs and name not in self.definition.outputs:
                return name

    def _store(self, name: str, array: Array) -> str:
        self.stored_bytes += array.nbytes
        check_file_size(self.stored_bytes)
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def _parameters(self, operation: Operation) -> list[AttributeProto]:
        if operation not in self.attributes:
            for name, value in operation.params.items():
                if not _survives(operation.command.params[name].convert, value):
                    raise FormatError(
                        f"{operation.command.name}: parameter {name} is {value!r}, and a file "
                        "holds only None, bools, numbers, strings and tuples of them"
                    )
            self.attributes[operation] = _as_json(operation.params)
        return self.attributes[operation]


def _survives(convert: Any, value: Any) -> bool:
    """Whether a parameter comes back from the file as it is. By its text, NaN equals itself."""
    try:
        return repr(convert(values.from_json(values.to_json(value)))) == repr(value)
    except (TypeError, ValueError):
        return False


def _as_json(fields: Mapping[str, Any]) -> list[AttributeProto]:
    return [helper.make_attribute(name, values.to_json(value)) for name, value in fields.items()]


def _node(
    operator: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    attributes: Sequence[AttributeProto] = (),
    domain: str | None = None,
) -> NodeProto:
    return NodeProto(
        op_type=operator, domain=domain, input=inputs, output=outputs, attribute=attributes
    )

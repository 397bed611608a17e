"""Writes the nodes of a graph or of a function, and gives their tensors names."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from onnx import FunctionProto, NodeProto, helper, numpy_helper

from ...graph.nodes import Computation, Node, Value
from ...registry.catalog import BUILTIN
from ...registry.dimensions import Symbolic
from ...registry.errors import FormatError
from ...registry.specs import TensorSpec
from ...runtime.scalars import NumberConverter
from ...runtime.tensors import Array
from . import domain, schemas
from .exports import standard_form
from .terms import NoFormError, Op, Operand, Sizes, Term, sizes_term
from .values import overflows

Address = tuple[str, str]
"""A function's name and overload."""


class File:
    """What the graph and the functions of one model share."""

    def __init__(self, opset: int) -> None:
        self.opset = self.needed_opset = opset
        self.functions: dict[object, FunctionProto] = {}
        self.addresses: dict[object, Address | None] = {}
        """The function of each kind of node, if it has one."""
        self._counts: dict[str, Iterator[int]] = {}

    def imports(self, nodes: Sequence[NodeProto]) -> list[Any]:
        """The opsets that these nodes need."""
        own = [helper.make_opsetid(domain.DOMAIN, domain.VERSION)]
        return [helper.make_opsetid("", self.opset), *own * any(node.domain for node in nodes)]

    def add_function(self, call: NodeProto, nodes: Sequence[NodeProto], nested: bool) -> Address:
        """Define a node's function, from `in0`... to `out0`...

        Those of one command differ in their overload. ONNX Runtime drops the overload of a call
        inside a function, so there they differ in a number after the name.
        """
        function = FunctionProto(
            domain=domain.DOMAIN,
            name=call.op_type,
            input=[f"in{slot}" for slot in range(len(call.input))],
            output=[f"out{slot}" for slot in range(len(call.output))],
            attribute=[attribute.name for attribute in call.attribute],
            node=nodes,
            opset_import=self.imports(nodes),
        )
        made = {name for node in nodes for name in node.output}
        for name in function.output:
            if name not in made:  # a function defines even the outputs that its callers omit
                function.node.append(helper.make_node("Constant", [], [name], value_int=0))
        key = nested, function.SerializeToString()
        if key not in self.functions:
            number = str(next(self._counts.setdefault(call.op_type, count(1))))
            if nested:
                function.name += f"_{number}"
            else:
                function.overload = number
            self.functions[key] = function
        return self.functions[key].name, self.functions[key].overload


class Scope:
    """Writes nodes, from the outputs backwards, so that it writes only what some node uses."""

    def __init__(
        self,
        file: File,
        computation: Computation,
        names: Mapping[Value, str],
        outer: "Scope | None" = None,
    ) -> None:
        self.file, self.computation, self.outer = file, computation, outer
        self.prefix = f"{outer._new_name()}_" if outer else "t"
        self.names = dict(names)
        self.taken = {*computation.inputs, *computation.outputs, *names.values()}
        self.numbers = count()
        self.positions = {v: i for i, node in enumerate(computation.nodes) for v in node.outputs}
        self.position = len(computation.nodes)
        self.nodes: list[NodeProto] = []
        self._first_nodes: list[NodeProto] = []
        self._constant_names: dict[object, str] = {}
        self._holders: dict[Symbolic, tuple[Value, int]] = {}
        """For each named dimension, the first tensor that has it, and the axis."""
        for value in filter(None, (*computation.inputs.values(), *self.positions)):
            for axis, size in enumerate(computation.specs[value].shape):
                if isinstance(size, Symbolic):
                    self._holders.setdefault(size, (value, axis))

    def write(self, outputs: Mapping[str, Value]) -> list[NodeProto]:
        """The nodes that give these names their values."""
        for name, value in outputs.items():
            if value in self.positions and value not in self.names:
                self.names[value] = name
            else:
                self._emit(self._operand(value, self.computation.specs[value].dtype), [name])
        groups = [self.nodes]
        for position, node in reversed(list(enumerate(self.computation.nodes))):
            if not self.names.keys().isdisjoint(node.outputs):
                self.position, self.nodes = position, []
                self._write_node(node, [self._name(value) for value in node.outputs])
                groups.append(self.nodes)
        self.nodes = self._first_nodes + [node for group in groups[::-1] for node in group]
        return self.nodes

    def _write_node(self, node: Node, outputs: list[str]) -> None:
        if form := self._standard_form(node):
            written = len(self.nodes)
            try:
                return self._emit(form, outputs)
            except NoFormError:
                del self.nodes[written:]
        return self._write_other(node, outputs)

    def _write_other(self, node: Node, outputs: list[str]) -> None:
        """Write a node that has no exact standard form."""
        raise NoFormError

    def _standard_form(self, node: Node) -> Op | None:
        specs, constants = self.computation.specs, self.computation.constants
        results = [specs[value] if value else None for value in node.outputs]
        if any(value and specs[value].weak and value not in constants for value in node.inputs):
            return None
        operands = self._operands(node)
        try:
            y = results[0] if results else None
            form = operands is not None and standard_form(
                node.command, y, operands, node.params, self.file.opset
            )
        except FormatError as error:
            if node.command.registry is BUILTIN:  # an operator does not take these types
                return None
            raise node.command.blame(FormatError(f"its onnx= is wrong: {error}")) from None
        if not form:
            return None
        try:
            form.output_types(self.file.opset, tuple([s.dtype if s else None for s in results]))
        except FormatError:
            return None
        return form

    def _operands(self, node: Node) -> list[Operand | None] | None:
        """The inputs as tensors. None if a Python number does not fit the type that it takes."""
        given = [self.computation.specs[value] if value else None for value in node.inputs]
        dtypes = [spec.dtype if spec else None for spec in given]
        if any(spec and spec.weak for spec in given):
            call = node.command.resolve(given, node.operation.output_mask, node.params)
            dtypes = call.input_dtypes()
        for value, dtype in zip(node.inputs, dtypes, strict=True):
            number = self.computation.constants.get(value)
            if isinstance(number, int | float) and overflows(number, str(dtype)):
                return None
        return [
            self._operand(value, dtype) if dtype else None
            for value, dtype in zip(node.inputs, dtypes, strict=True)
        ]

    def _operand(self, value: Value, dtype: str) -> Operand:
        """A value as a tensor. A Python number takes `dtype`, as it does when the node runs."""
        specs, constant = self.computation.specs, self.computation.constants.get(value)
        if isinstance(constant, int | float):
            return Operand.of(NumberConverter(dtype, partial(str, "a constant"))(constant))
        if value not in self.positions:
            array = constant if isinstance(constant, np.ndarray) else None
            return Operand(specs[value], value, array)
        maker = self.computation.nodes[self.positions[value]]
        first = maker.inputs[0] if maker.inputs else 0
        return Operand(
            specs[value], value, None, maker, Operand(specs[first], first) if first else None
        )

    def _emit(self, term: Term, outputs: Sequence[str]) -> None:
        """Write the nodes that give `outputs` the results of a term."""
        unwritten = [term if isinstance(term, Op) else Op("Identity", term)]
        top = unwritten[0]
        names: dict[Term | None, str] = {}
        while unwritten:
            op = unwritten[-1]
            if inner := [x for x in op.inputs if isinstance(x, Op) and x not in names]:
                unwritten.append(inner[0])
                continue
            inputs = [names[x] if x in names else self._name_of(x) for x in unwritten.pop().inputs]
            while inputs and not inputs[-1]:
                inputs.pop()
            results = outputs if op is top else [names.setdefault(op, self._new_name())]
            opset = max(self.file.opset, op.opset)
            self.file.needed_opset = max(self.file.needed_opset, opset)
            node = NodeProto(op_type=op.operator, input=inputs, output=results)
            for name, value in op.attributes.items():
                kind = schemas.attribute_type(schemas.attributes_of(op.operator, opset)[name])
                node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
            self.nodes.append(node)

    def _name_of(self, term: Term | None) -> str:
        if isinstance(term, Sizes):
            term = sizes_term(term.items, self._shape_with)
        if isinstance(term, Op):
            name = self._new_name()
            self._emit(term, [name])
            return name
        if term is None or term.name:
            return term.name if term else ""
        if isinstance(self.computation.constants.get(term.value), TensorSpec):
            raise NoFormError
        if term.array is None or term.value:
            return self._name(term.value)
        key = term.spec, term.array.tobytes()
        if key not in self._constant_names:
            self._constant_names[key] = self._store(self._new_name(), term.array)
        return self._constant_names[key]

    def _shape_with(self, size: Symbolic) -> Op | None:
        """A named dimension, taken from the shape of a tensor that is made before this node."""
        value, axis = self._holders.get(size, (0, 0))
        if not value or self.positions.get(value, -1) >= self.position:
            return self.outer._shape_with(size) if self.outer else None
        holder = Operand(self.computation.specs[value], name=self._name(value))
        return Op("Shape", holder, start=axis, end=axis + 1)

    def _name(self, value: Value) -> str:
        if not value or value in self.names:
            return self.names.get(value, "")
        name = self.names[value] = self._name_for(value)
        if isinstance(constant := self.computation.constants.get(value), np.ndarray):
            self._store(name, constant)
        return name

    def _name_for(self, value: Value) -> str:
        return self._new_name()

    def _new_name(self) -> str:
        names = (f"{self.prefix}{number}" for number in self.numbers)
        return next(name for name in names if name not in self.taken)

    def _store(self, name: str, array: Array) -> str:
        tensor = numpy_helper.from_array(array)
        self._first_nodes.append(helper.make_node("Constant", [], [name], value=tensor))
        return name

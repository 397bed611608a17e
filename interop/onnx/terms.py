"""Standard nodes as expressions, before they have names in a file."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import attrs
import numpy as np

from ...graph.nodes import Node, Value
from ...registry.dimensions import Symbolic, as_integer, parse_dimension
from ...registry.specs import Shape, TensorSpec, spec_of
from ...runtime.tensors import Array
from . import schemas
from .values import dtype_of


class NoFormError(Exception):
    """Standard operators cannot say this here."""


@attrs.frozen(eq=False)
class Operand:
    """A value of the graph, or a constant of the node's own."""

    spec: TensorSpec
    value: Value = 0
    array: Array | None = None
    """Its values, if it is a constant."""
    maker: Node | None = None
    source: "Operand | None" = None
    """The first input of the node that makes it."""
    name: str = ""
    """Its name in the file, if that is settled."""

    @classmethod
    def of(cls, values: Any, dtype: str | None = None) -> "Operand":
        """A constant that the graph does not hold."""
        array = np.asarray(values, dtype)
        return cls(spec_of(array), array=array)

    @property
    def dtype(self) -> str:
        """The element type."""
        return self.spec.dtype

    @property
    def shape(self) -> Shape:
        """The sizes and names."""
        return self.spec.shape


@attrs.frozen(eq=False)
class Sizes:
    """A list of int64, in which a named dimension is taken from some tensor's shape."""

    items: Sequence[Any]
    dtype = "int64"


class Op:
    """A standard node, or as an input of another, its first output."""

    def __init__(self, operator: str, *inputs: "Term | None", **attributes: Any) -> None:
        self.operator, self.inputs = operator, inputs
        self.attributes: Mapping[str, Any] = {n: v for n, v in attributes.items() if v is not None}
        self.opset = schemas.first_opset(operator)
        self._dtype = ""

    @property
    def dtype(self) -> str:
        """The type of the first output. Inputs that the operator does not take are refused."""
        if not self._dtype:
            (implied,) = self.output_types(self.opset, (schemas.UNKNOWN,))
            self._dtype = (
                dtype_of(self.attributes["to"]) if self.operator == "Cast" else str(implied)
            )
        return self._dtype

    def output_types(self, opset: int, outputs: schemas.Types) -> schemas.Types:
        """Check the types against the schema, at this opset or the first that has the node."""
        inputs = tuple([term and term.dtype for term in self.inputs])
        return schemas.check_types(self.operator, max(opset, self.opset), inputs, outputs)


Term = Operand | Sizes | Op
Lookup = Callable[[Symbolic], Op | None]
"""Finds a dimension in the shape of some tensor."""


def sizes_term(sizes: Sequence[Any], find: Lookup) -> Operand | Op:
    """The constant, or the nodes, that give a list of sizes."""
    if not any(isinstance(size, Symbolic) for size in sizes):
        return Operand.of(list(sizes), "int64")
    parts = [_size(size, find) for size in sizes]
    return parts[0] if len(parts) == 1 else Op("Concat", *parts, axis=0)


def _size(size: Any, find: Lookup) -> Operand | Op:
    """A dimension as a list of one."""
    if isinstance(size, int):
        return Operand.of([size], "int64")
    if found := find(size):
        return found
    summands = []
    for factors, coefficient in size.terms.items():
        parts = [_factor(factor, find) for factor in factors]
        parts += [_size(coefficient, find)] * (coefficient != 1 or not factors)
        summands.append(reduce(partial(Op, "Mul"), parts))
    return reduce(partial(Op, "Add"), summands)


def _factor(factor: Any, find: Lookup) -> Operand | Op:
    is_name = factor.function == "name"
    alone: Any = as_integer(factor.operands[0]) if is_name else parse_dimension(factor.text)
    if found := find(alone):
        return found
    if is_name:
        raise NoFormError
    first, *others = (_size(operand, find) for operand in factor.operands)
    if factor.function == "|":
        one = _size(1, find)
        return reduce(lambda a, b: Op("Where", Op("Equal", a, one), b, a), others, first)
    if factor.function == "//":  # Div truncates
        exact = first if factor.never_negative else Op("Sub", first, Op("Mod", first, *others))
        return Op("Div", exact, *others)
    return Op(factor.function.capitalize(), first, *others)

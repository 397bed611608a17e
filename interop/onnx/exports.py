"""Which standard operators say exactly what a node does, by the operator that its record names."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, helper

from ...registry.dtypes import FLOATS, HALVES
from ...registry.specs import TensorSpec
from ...runtime.tensors import Array
from .schemas import attribute_type, attributes_of, schema_of
from .values import OPSET, read_attribute


class Operand(NamedTuple):
    """An input of a standard node: a value of the graph, or a constant of its own."""

    spec: TensorSpec
    value: int = 0
    array: Array | None = None
    column: "Operand | None" = None
    """The same elements with one more axis, of size 1, if the graph has such a tensor."""

    @classmethod
    def of(cls, array: Array) -> "Operand":
        """A constant that the graph does not hold."""
        return cls(TensorSpec(array.shape, array.dtype), array=array)


class Standard(NamedTuple):
    """A standard node. A `chained` one is a node for each input after the first, left to right."""

    operator: str
    inputs: Sequence[Operand | None]
    attributes: Sequence[AttributeProto] = ()
    chained: bool = False


def standard_form(
    operator: str, inputs: Sequence[Operand | None], params: Mapping[str, Any]
) -> Standard | None:
    """The node in standard terms, if there are any. Its types are still to be checked."""
    if operator not in _FORMS:
        return _by_schema(operator, inputs, params)
    form, count, param_names = _FORMS[operator]
    if params.keys() != param_names or count not in (None, len(inputs)):
        return None
    if operator == "Div" and inputs[0] is None:  # which stands for ones
        return Standard("Reciprocal", inputs[1:])
    return form(operator, *inputs, **params) if inputs and all(inputs) else None


def _fold(operator: str, *inputs: Operand) -> Standard | None:
    dtype = inputs[0].spec.dtype
    if len(inputs) == 1:
        return Standard("Identity", inputs)
    if len(inputs) > 2 and dtype in HALVES:  # nnc rounds these once, not after each operand
        return None
    if operator == "Sum" and len(inputs) > 2 and dtype in FLOATS:
        return Standard("Sum", inputs)
    return Standard("Add" if operator == "Sum" else operator, inputs, chained=True)


def _divide(operator: str, a: Operand, b: Operand) -> Standard | None:
    return Standard(operator, [a, b]) if b.spec.dtype in FLOATS else None


def _size(operator: str, x: Operand, dtype: str) -> Standard:
    return Standard(operator, [x])


def _expand(operator: str, x: Operand, shape: Sequence[int]) -> Standard:
    return Standard(operator, [x, Operand.of(np.array(shape, np.int64))])


def _reduce_sum(
    operator: str, x: Operand, axes: Sequence[int] | None, keepdims: bool, dtype: str | None
) -> Standard:
    attributes = [helper.make_attribute("keepdims", int(keepdims))]
    if axes is None:
        return Standard(operator, [x], attributes)
    if not axes:
        attributes.append(helper.make_attribute("noop_with_empty_axes", 1))
    from_front = np.array([axis % len(x.spec.shape) for axis in axes], np.int64)
    return Standard(operator, [x, Operand.of(from_front)], attributes)


def _scatter(operator: str, data: Operand, indices: Operand, updates: Operand) -> Standard | None:
    reduction = operator.partition(":")[2]
    if updates.spec.shape != indices.spec.shape + data.spec.shape[1:]:
        return None
    # ONNX forbids a repeated index when it replaces, and rounds after each update when it does not.
    repeats_differ = not reduction or data.spec.dtype in HALVES
    column = indices.column
    if indices.array is not None:
        if indices.array.max(initial=0) > np.iinfo(np.int64).max:
            return None
        rows = indices.array.astype(np.int64)
        if repeats_differ and _may_repeat(rows, data.spec.shape[0]):
            return None
        column = Operand.of(rows[..., None])
    elif column is None or (reduction and repeats_differ):
        return None
    attributes = [helper.make_attribute("reduction", reduction)] if reduction else []
    return Standard("ScatterND", [data, column, updates], attributes)


def _may_repeat(indices: Array, rows: int | str) -> bool:
    if isinstance(rows, int):
        indices = np.where(indices < 0, indices + rows, indices)
    both_ends = indices.min(initial=0) < 0 <= indices.max(initial=-1)
    return bool(both_ends) or len(np.unique(indices)) < indices.size


def _by_schema(
    operator: str, inputs: Sequence[Operand | None], params: Mapping[str, Any]
) -> Standard | None:
    """Slots are the operator's inputs, and parameters its attributes."""
    if schema_of(operator, OPSET) is None:
        return None
    formals = attributes_of(operator, OPSET)
    if any(formal.required and name not in params for name, formal in formals.items()):
        return None
    attributes = []
    for name, value in params.items():
        try:
            kind = attribute_type(formals[name])
            attributes.append(helper.make_attribute(name, value, attr_type=kind))
            if read_attribute(attributes[-1]) != value:  # a float attribute is a float32
                return None
        except (KeyError, TypeError, ValueError):
            return None
    return Standard(operator, inputs, attributes)


_FORMS: dict[str, tuple[Callable[..., Standard | None], int | None, set[str]]] = {
    "Sum": (_fold, None, set()),
    "Mul": (_fold, None, set()),
    "Div": (_divide, 2, set()),
    "Size": (_size, 1, {"dtype"}),
    "Expand": (_expand, 1, {"shape"}),
    "ReduceSum": (_reduce_sum, 1, {"axes", "keepdims", "dtype"}),
    "ScatterND": (_scatter, 3, set()),
    "ScatterND:add": (_scatter, 3, set()),
    "ScatterND:mul": (_scatter, 3, set()),
}
"""For operators that take more than a node's slots: the form, its slots and its parameters."""

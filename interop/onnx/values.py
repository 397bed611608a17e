"""Tensors, specs and parameters as ONNX holds them, in both directions."""

import json
import math
import reprlib
from collections.abc import Callable
from typing import Any

from onnx import AttributeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from ...registry.dimensions import Dimension
from ...registry.dtypes import DTYPES
from ...registry.errors import FormatError, LimitError
from ...registry.parameters import as_tuples
from ...registry.specs import TensorSpec, as_shape
from ...runtime.tensors import NUMPY_DTYPES, Array

OPSET = 18
OLDEST_OPSET = 13
IR_VERSION = 8
DOMAIN = "nnc"
DOMAIN_VERSION = 1

# Two operators of the domain are no commands. A command's name cannot have a capital.
NUMBER = "Number"
SPEC = "Spec"

_FORMAT_NOTE = "nnc.format="
_TYPE_CODES = {name: helper.np_dtype_to_tensor_dtype(NUMPY_DTYPES[name]) for name in DTYPES}
_TYPE_NAMES: dict[int, str] = {code: name for name, code in _TYPE_CODES.items()}

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 120
quoted = _SHORT.repr
"""A name from a file, for a message: cut short, and with control characters escaped."""


def checked_text(field: str | bytes) -> str:
    """A string field. Protocol Buffers hands over bytes if it is not UTF-8."""
    if not isinstance(field, str):
        raise FormatError(f"the name {quoted(field)} is not UTF-8")
    return field


def dtype_of(code: int) -> str:
    """nnc's name for one of ONNX's element types."""
    if code not in _TYPE_NAMES:
        known = code in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(code).lower() if known else code
        raise FormatError(f"nnc has no element type {name}")
    return _TYPE_NAMES[code]


def schema_type(dtype: str) -> str:
    """An element type as operator schemas write it, such as "tensor(double)"."""
    return f"tensor({TensorProto.DataType.Name(_TYPE_CODES[dtype]).lower()})"


def read_tensor(tensor: TensorProto) -> Array:
    """A tensor's values. It takes memory for the data that is there, whatever size it claims."""
    if tensor.data_location == TensorProto.EXTERNAL or tensor.external_data:
        raise LimitError("its values are external data, and nnc reads none: save it as one file")
    dtype, shape = dtype_of(tensor.data_type), as_shape(tensor.dims)
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, OverflowError):
        count = math.prod(tensor.dims)
        raise FormatError(
            f"its data is not the {count:,} elements of a {TensorSpec(shape, dtype)}"
        ) from None


def read_dtype(info: ValueInfoProto) -> str:
    """The declared element type of what must be a tensor."""
    kind = info.type.WhichOneof("value")
    if kind is None:
        raise FormatError("it has no type")
    if kind != "tensor_type":
        kind = kind.removesuffix("_type").replace("_", " ")
        raise FormatError(f"its type is {kind}, and nnc has only dense tensors")
    return dtype_of(info.type.tensor_type.elem_type)


def read_spec(info: ValueInfoProto, new_name: Callable[[], str]) -> TensorSpec:
    """A declared tensor. `new_name` names each dimension that has neither a size nor a name."""
    dtype = read_dtype(info)
    if not info.type.tensor_type.HasField("shape"):
        raise FormatError("its rank is not declared")
    shape: list[Dimension] = []
    for dimension in info.type.tensor_type.shape.dim:
        # Some exporters write -1 for an open dimension.
        if dimension.HasField("dim_value") and dimension.dim_value != -1:
            shape.append(dimension.dim_value)
        else:
            shape.append(checked_text(dimension.dim_param) or new_name())
    note = str(info.doc_string)
    tag = note.removeprefix(_FORMAT_NOTE) if note.startswith(_FORMAT_NOTE) else None
    return TensorSpec(shape, dtype, tag)


def write_spec(name: str, spec: TensorSpec) -> ValueInfoProto:
    """The declaration of a tensor. IR version 8 has only its doc string for a format tag."""
    note = f"{_FORMAT_NOTE}{spec.format}" if spec.format else ""
    return helper.make_tensor_value_info(name, _TYPE_CODES[spec.dtype], spec.shape, note)


def to_json(value: Any) -> str:
    """An attribute of the nnc domain. ONNX's own kinds have no None, bool or float64."""
    return json.dumps(value)


def from_json(text: str | bytes) -> Any:
    """The inverse of `to_json`, with tuples for lists."""
    try:
        return as_tuples(json.loads(text))
    except (ValueError, RecursionError):
        raise FormatError(f"{quoted(text)} is not JSON") from None


def read_attribute(attribute: AttributeProto) -> Any:
    """The value of a standard operator's attribute."""
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.INTS:
            return tuple(attribute.ints)
        case AttributeProto.FLOATS:
            return tuple(attribute.floats)
        case AttributeProto.TENSOR:
            return read_tensor(attribute.t)
    kind = AttributeProto.AttributeType.Name(attribute.type).lower()
    raise FormatError(f"attribute {quoted(attribute.name)} is a {kind}, and nnc reads none")

"""What the `onnx` package's schemas say that a standard operator takes."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from onnx import defs

from ...registry.errors import FormatError
from .values import schema_type

_OPTION = defs.OpSchema.FormalParameterOption

UNKNOWN = "unknown"
"""The element type of a tensor that only a call's shape or axes will settle."""

Types = tuple[str | None, ...]
"""An element type for each operand, and None for an absent one."""


def schema_of(operator: str, opset: int) -> defs.OpSchema | None:
    """The schema in force at an opset, if the operator exists there."""
    try:
        schema = defs.get_schema(operator, opset)
    except defs.SchemaError:
        return None
    return None if schema.deprecated else schema


@lru_cache(maxsize=1024)
def attributes_of(operator: str, opset: int) -> Mapping[str, defs.OpSchema.Attribute]:
    """The attributes of an operator that exists."""
    return defs.get_schema(operator, opset).attributes


def attribute_type(formal: defs.OpSchema.Attribute) -> Any:
    """The `AttributeProto` type that a schema asks for."""
    return int(formal.type)  # type: ignore[call-overload]


@lru_cache(maxsize=1024)
def check_types(operator: str, opset: int, inputs: Types, outputs: Types) -> None:
    """Refuse operands of a count or of types that the schema does not allow."""
    schema = schema_of(operator, opset)
    if schema is None:
        raise FormatError(f"opset {opset} has no such operator")
    bound: dict[str, tuple[str, str]] = {}
    for side, formals, types in (
        ("input", schema.inputs, inputs),
        ("output", schema.outputs, outputs),
    ):
        for formal, dtype in _paired(side, formals, types):
            label = f"{side} {formal.name}"
            if dtype is None and formal.option != _OPTION.Optional:
                raise FormatError(f"{label} is missing")
            if dtype is None or dtype == UNKNOWN:
                continue
            if schema_type(dtype) not in formal.types:
                raise FormatError(f"{label} is {dtype}, which opset {opset} does not allow there")
            other, expected = bound.setdefault(formal.type_str, (label, dtype))
            if dtype != expected:
                raise FormatError(f"{label} is {dtype}, but {other} is {expected}")


def _paired(
    side: str, formals: Sequence[defs.OpSchema.FormalParameter], types: Types
) -> list[tuple[defs.OpSchema.FormalParameter, str | None]]:
    surplus = len(types) - len(formals)
    if surplus > 0 and not (formals and formals[-1].option == _OPTION.Variadic):
        raise FormatError(f"it has {len(types)} {side}s, but takes at most {len(formals)}")
    return list(
        zip([*formals, *list(formals[-1:]) * surplus], types + (None,) * -surplus, strict=True)
    )

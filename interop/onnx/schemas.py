"""What the `onnx` package's schemas say that a standard operator takes."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from onnx import defs

from ...registry.dtypes import DTYPES
from ...registry.errors import FormatError
from .values import OPSET, quoted, read_attribute, schema_type

_OPTION = defs.OpSchema.FormalParameterOption

UNKNOWN = "unknown"
"""The element type of a tensor that only a call's shape or axes will settle."""

Types = tuple[str | None, ...]
"""An element type for each operand, and None for an absent one."""


@lru_cache(maxsize=1024)
def schema_of(operator: str, opset: int) -> defs.OpSchema | None:
    """The schema in force at an opset, if the operator exists there."""
    try:
        return defs.get_schema(operator, opset)
    except defs.SchemaError:
        return None


@lru_cache(maxsize=1024)
def first_opset(operator: str) -> int:
    """The first opset from nnc's own that has the operator. A name that none has is refused."""
    for opset in range(OPSET, defs.onnx_opset_version() + 1):
        if (schema := schema_of(operator, opset)) and not schema.deprecated:
            return opset
    names = [each.name for each in defs.get_all_schemas() if not (each.domain or each.deprecated)]
    close = get_close_matches(operator[:100], names, n=1)
    hint = f"; did you mean {close[0]!r}?" if close else ""
    raise FormatError(f"ONNX has no standard operator {quoted(operator)}{hint}")


@lru_cache(maxsize=1024)
def input_names(operator: str, opset: int) -> tuple[str, ...]:
    """What the schema calls the inputs. The last name may stand for many."""
    return tuple(formal.name for formal in defs.get_schema(operator, opset).inputs)


@lru_cache(maxsize=1024)
def defaults_of(operator: str, opset: int) -> Mapping[str, Any]:
    """The value of each attribute that has a default."""
    defaults = {name: f.default_value for name, f in attributes_of(operator, opset).items()}
    return {name: read_attribute(default) for name, default in defaults.items() if default.type}


@lru_cache(maxsize=1024)
def attributes_of(operator: str, opset: int) -> Mapping[str, defs.OpSchema.Attribute]:
    """The attributes of an operator that exists."""
    return defs.get_schema(operator, opset).attributes


def attribute_type(formal: defs.OpSchema.Attribute) -> Any:
    """The `AttributeProto` type that a schema asks for."""
    return int(formal.type)  # type: ignore[call-overload]


@lru_cache(maxsize=1024)
def check_types(operator: str, opset: int, inputs: Types, outputs: Types) -> Types:
    """Refuse operands that the schema does not allow. Returns the output types that it implies."""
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
    return tuple(
        bound[formal.type_str][1] if formal.type_str in bound else _only_type(formal)
        for formal, _ in _paired("output", schema.outputs, outputs)
    )


def _only_type(formal: defs.OpSchema.FormalParameter) -> str:
    return next((dtype for dtype in DTYPES if formal.types == {schema_type(dtype)}), UNKNOWN)


def _paired(
    side: str, formals: Sequence[defs.OpSchema.FormalParameter], types: Types
) -> list[tuple[defs.OpSchema.FormalParameter, str | None]]:
    surplus = len(types) - len(formals)
    if surplus > 0 and not (formals and formals[-1].option == _OPTION.Variadic):
        raise FormatError(f"it has {len(types)} {side}s, but takes at most {len(formals)}")
    return list(
        zip([*formals, *list(formals[-1:]) * surplus], types + (None,) * -surplus, strict=True)
    )

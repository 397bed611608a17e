"""The operator domain `nnc`, which holds every node that no standard operator says exactly."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from onnx import AttributeProto, helper

from ...graph.constants import exact_key
from ...graph.symbols import Symbol
from ...registry.catalog import BUILTIN, DEFAULT, FIRST_COMMANDS, Registry, builtin
from ...registry.command import Command
from ...registry.dimensions import Symbolic, parse_dimension, text_of
from ...registry.dtypes import FLOATS, INTEGERS
from ...registry.errors import FormatError
from ...registry.names import split_name
from ...registry.specs import spec_of
from .values import checked_text, overflows, quoted

DOMAIN = "nnc"
VERSION = 2

# Two operators of the domain are no commands. A command's name cannot have a capital.
NUMBER = "Number"
SPEC = "Spec"

OWNER = "command"
"""The attribute that is "user" on the node of a user's command. No parameter has this name."""


class Commands:
    """Finds the users' commands that a file names. Each answer is final, for later readings too."""

    def __init__(self, registry: Registry) -> None:
        self._registries = [registry, DEFAULT]
        self._found: dict[str, Command | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"_registries": [], "_found": self._found}

    def named(self, name: str) -> Command | None:
        """The user's command of this name, and never a built-in one."""
        if name not in self._found:
            found = (registry.find(name) for registry in self._registries)
            self._found[name] = next((c for c in found if c and c.registry is not BUILTIN), None)
        return self._found[name]

    def with_operator(self, operator: str) -> Command | None:
        """The first command that was declared with this standard operator."""
        key = f"onnx={operator}"
        if key not in self._found:
            DEFAULT.load_plugins()
            declared = [c for registry in self._registries[::-1] for c in registry.loaded()]
            found = (c for c in (*BUILTIN.commands(), *declared) if c.onnx == operator)
            self._found[key] = next(found, None)
        return self._found[key]


def name_of(operator: str) -> str:
    """The command of an operator, without the number that it has inside a function."""
    return re.sub(r"(_forward|_backward|^Number|^Spec)_\d+$", r"\1", operator)


def is_users(operator: str, attributes: Mapping[str, Any], version: int) -> bool:
    """Whether a node calls a user's command, even if a built-in one has its name by now."""
    if version == 1:
        return split_name(operator)[0].lower() not in FIRST_COMMANDS
    if attributes.get(OWNER, "user") != "user":
        raise FormatError(f'its attribute {OWNER} can only be "user"')
    return OWNER in attributes


def upgraded(
    command: Command, operands: Sequence[Any], outputs: int, params: Mapping[str, Any]
) -> tuple[list[Any], Mapping[str, Any]]:
    """The operands and parameters that give a node of version 1 the result that it had then."""
    specs = [operand if operand is None else _spec(operand) for operand in operands]
    first = specs[0] if specs else None
    if command is builtin("reduce_sum") and first and first.dtype in INTEGERS:
        params = {**params, "dtype": first.dtype}  # a sum of integers kept their type
    if not any(spec and spec.weak for spec in specs):
        return list(operands), params
    call = command.resolve(specs, outputs, params)
    by_slot = command.inputs.spread(operands, call.arity)
    return list(map(_as_it_rounded, by_slot, call.input_dtypes())), params


def _spec(operand: Any) -> Any:
    return operand.spec if isinstance(operand, Symbol) else spec_of(operand)


def _as_it_rounded(operand: Any, dtype: str | None) -> Any:
    """A number past the range of its type became infinite or zero before it was used."""
    if not (isinstance(operand, Symbol) and operand.spec.weak and dtype in FLOATS):
        return operand
    number: Any = operand.graph.constants.get(operand.value, 0)
    if not overflows(number, dtype):
        return operand
    return (math.inf if abs(number) > 1 else 0.0) * (1 if number > 0 else -1)


def read_attributes(attributes: Sequence[AttributeProto]) -> dict[str, Any]:
    """The value of each attribute of a node of this domain."""
    return {checked_text(each.name): _from_json(each.s) for each in attributes}


def write_attributes(fields: Mapping[str, Any]) -> list[AttributeProto]:
    """Each is a string of JSON, since ONNX's own kinds have no None, bool or float64."""
    return [helper.make_attribute(name, _to_json(value)) for name, value in fields.items()]


def check_parameters(command: Command, params: Mapping[str, Any]) -> None:
    """Refuse a parameter that would not come back from a file as it is."""
    for name, value in params.items():
        try:
            again = command.params[name].convert(_from_json(_to_json(value)))
            survives = exact_key(again) == exact_key(value) or repr(again) == repr(value)
        except (TypeError, ValueError):
            survives = False
        if not survives:
            raise FormatError(
                f"{command.name}: parameter {name} is {value!r}, and a file "
                "holds only None, bools, numbers, strings and tuples of them"
            )


def _to_json(value: Any) -> str:
    def plain(item: Any) -> Any:
        if isinstance(item, Symbolic):
            return {"dimension": text_of(item)}
        return list(map(plain, item)) if isinstance(item, tuple) else item

    return json.dumps(plain(value))


def _from_json(text: str | bytes) -> Any:
    def restored(item: Any) -> Any:
        match item:
            case {"dimension": str(expression)}:
                return parse_dimension(expression)
        return tuple(map(restored, item)) if isinstance(item, list) else item

    try:
        return restored(json.loads(text))
    except (ValueError, RecursionError):
        raise FormatError(f"{quoted(text)} is not JSON") from None

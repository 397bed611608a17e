"""The values at which a command's parameters are tried."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from ...registry.command import Command
from ...registry.errors import ArgumentError
from ...registry.parameters import Param, as_number, bind_params

_FLOATS = (1.0, 0.5, 2.0, 0.25, 3.0, 0.0625, 20.0)
"""Exact in every float type, so that no bound in ULP depends on how a kernel rounds them."""
_INTEGERS = (1, 2, 3)


def checked_params(command: Command, params: Mapping[str, Any]) -> dict[str, Any]:
    """The values that a user fixed, by their declared names."""
    optional = {name: Param(param.type, None) for name, param in command.params.items()}
    try:
        bound = bind_params(optional, params)
    except ArgumentError as error:
        raise command.blame(error) from None
    return {name: value for name, value in bound.items() if value is not None or name in params}


def options(command: Command, without: Iterable[str]) -> dict[str, list[Any]]:
    """For each parameter that can be drawn, values other than its default that its type takes."""
    found = {}
    for name in command.params.keys() - without:
        param = command.params[name]
        values = []
        for value in _candidates(param):
            with suppress(Exception):
                values.append(param.convert(value))
        if values := [x for x in dict.fromkeys(values) if x != param.default]:
            found[name] = values
        elif param.required:
            raise ArgumentError(f"{command.name}: declare an example= that gives parameter {name}")
    return {name: found[name] for name in command.params if name in found}


def _candidates(param: Param) -> Iterable[Any]:
    """A number keeps its default's sign: a negative width or rate is seldom meant to work."""
    default = None if param.required else param.default
    kind: Any = param.type if default is None or param.type is float else type(default)
    if hasattr(param.type, "choices"):
        return list(param.type.choices)
    if kind is bool:
        return False, True
    if kind is int and param.type is not as_number:
        if default is not None and default < 0:
            return default + 1, default - 1, 1
        return *_INTEGERS, *([max(default - 1, 1), default + 1] if default else [])
    if kind not in (int, float, as_number):
        return (*_FLOATS, *_INTEGERS) if param.required else ()
    if default is None and not param.required:
        return *_FLOATS, -0.5, -3.0
    sign = -1 if default and default < 0 else 1
    return *(sign * x for x in _FLOATS), *([default / 2, default * 2] if default else [])

"""Sorting a call's arguments into its slots and parameters."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

import click

from .. import api
from .literals import excerpt, read_number, read_value
from .masks import arity_of_mask, arity_of_names, read_mask


class TypedCall(NamedTuple):
    """A command's call, with each tensor still the text that was typed."""

    arity: int
    inputs: list[str | None]
    outputs: list[str | None]
    """Empty, or an entry for each output slot."""
    mask: int | None
    params: dict[str, Any]


def sort_call(
    command: api.Command,
    inputs: Sequence[str],
    outputs: Sequence[str],
    mask: str | None,
    params: Sequence[str],
) -> TypedCall:
    """Put each argument in its slot, by name or in order. Surplus ones are refused."""
    if outputs and mask is not None:
        raise api.ArgumentError("-o says which outputs to make, so --outputs cannot go with it")
    try:
        _refuse_bare_params(command, inputs)
        arity = 0 if mask is None else arity_of_mask(mask, command.outputs, "--outputs")
        for texts, slots in (inputs, command.inputs), (outputs, command.outputs):
            named = arity_of_names((text.partition("=")[0] for text in texts if "=" in text), slots)
            arity = max(arity, named, slots.arity_for(len(texts)))
        by_slot = assign(inputs, command.inputs.names(arity), "input")
        if not any("=" in text for text in inputs):
            by_slot = by_slot[: len(inputs)]  # a short list means what it means to execute
        return TypedCall(
            arity,
            by_slot,
            assign(outputs, command.outputs.names(arity), "output") if outputs else [],
            None if mask is None else read_mask(mask, command.outputs, arity, "--outputs"),
            read_params(command, params),
        )
    except api.Error as error:
        raise command.blame(error) from None


def _refuse_bare_params(command: api.Command, texts: Sequence[str]) -> None:
    for name, equals, _ in (text.partition("=") for text in texts):
        if equals and name in command.params and name not in command.inputs.names():
            raise api.ArgumentError(f"{name} is a parameter; give it as --param {name}=VALUE")


def assign(texts: Sequence[str], names: Sequence[str], side: str) -> list[str | None]:
    """The text for each name. `NAME=TEXT` goes by name; the others fill the first slots."""
    positions = {name: position for position, name in enumerate(names)}
    assigned: list[str | None] = [None] * len(names)
    unnamed = 0
    for text in texts:
        name, value = _split(text, positions, side)
        position = unnamed if name is None else positions[name]
        unnamed += name is None
        if position >= len(names):
            raise api.ArgumentError(
                f"{side} {excerpt(text)} is surplus; the {side}s are: {_listed(names)}"
            )
        if assigned[position] is not None:
            raise api.ArgumentError(f"{side} {names[position]} is given twice")
        assigned[position] = value
    return assigned


def _split(text: str, names: dict[str, int], side: str) -> tuple[str | None, str]:
    # A model's names may hold any character, "=" among them.
    for position, char in enumerate(text):
        if char == "=" and text[:position] in names:
            return text[:position], text[position + 1 :]
    name, equals, _ = text.partition("=")
    if equals and name.isidentifier():
        raise api.ArgumentError(f"{_unknown(name, list(names), side)} (for a file, start with ./)")
    if side == "input" and text.startswith("-") and read_number(text) is None:
        raise click.NoSuchOption(name, possibilities=get_close_matches(name, _option_names()))
    return None, text


def _option_names() -> list[str]:
    params = click.get_current_context().command.params
    return [name for param in params for name in param.opts if name.startswith("-")]


def read_params(command: api.Command, texts: Sequence[str]) -> dict[str, Any]:
    """The values of `--param NAME=VALUE` options, by name."""
    params: dict[str, Any] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        name = name.strip()
        if not equals:
            raise api.ArgumentError(f"--param takes NAME=VALUE, not {excerpt(text)}")
        if name not in command.params:
            raise api.ArgumentError(_unknown(name, list(command.params), "parameter"))
        if name in params:
            raise api.ArgumentError(f"parameter {name} is given twice")
        params[name] = value if command.params[name].type is str else read_value(value)
    return params


def _unknown(name: str, names: Sequence[str], kind: str) -> str:
    close = get_close_matches(name.lower()[:100], names[:1000], n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"the {kind}s are: {_listed(names)}"
    return f"no {kind} is named {excerpt(name)}; {hint}"


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 16 else [*names[:16], "..."]) or "none"

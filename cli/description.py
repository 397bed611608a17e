"""What a command's record states, as data and in words."""

import math
from collections.abc import Iterator
from typing import Any

from .. import api
from ..registry.slots import words
from ..registry.validators import SEARCHED_SLOTS
from .masks import binary
from .output import table

USUAL_ARITY = 2
"""Repeated slots are shown for this many operands, unless a caller asks for another count."""
_MASKS_SHOWN = 8
_BOUNDS_IN_WORDS = {
    0: "exact",
    0.5: "correctly rounded",
    math.nextafter(1, 0): "under 1 ULP",
    math.inf: "no bound",
    None: "no bound",
}


def listed_commands() -> list[api.Command]:
    """Every command by name, each forward one before its backward."""
    return sorted(api.list_commands(), key=lambda command: (command.stem, command.is_backward))


def flag_names(command: api.Command) -> list[str]:
    """The names of the flags that are set."""
    return [str(flag.name) for flag in command.flags]


def describe(command: api.Command, arity: int = USUAL_ARITY) -> dict[str, Any]:
    """The record as JSON data."""
    partner = command.forward if command.is_backward else command.backward
    return {
        "name": command.name,
        "family": command.family,
        "aliases": command.aliases,
        "doc": command.doc,
        "inputs": command.inputs.declared,
        "outputs": command.outputs.declared,
        "flags": flag_names(command),
        "rule": command.validator.describe(),
        "arity": arity if command.variadic else None,
        "params": {
            name: "required" if param.required else f"default {param.default!r}"
            for name, param in command.params.items()
        },
        "forward" if command.is_backward else "backward": partner and partner.name,
        "elementwise": command.elementwise,
        "dtypes": command.dtypes,
        "backends": [
            {"name": backend.name, "device": backend.device, "dtypes": backend.dtypes}
            for backend in command.backends
        ],
        "ulp": _bounds(command, arity),
        "domain": dict(command.domain),
        "onnx": command.onnx,
    }


def valid_masks(command: api.Command, arity: int) -> list[tuple[int, int]] | None:
    """Every valid `(inputs, outputs)` within the slots, or None if there are too many slots."""
    input_count, output_count = command.inputs.count(arity), command.outputs.count(arity)
    if input_count + output_count > SEARCHED_SLOTS:
        return None
    return [
        (inputs, outputs)
        for outputs in range(1 << output_count)
        for inputs in range(1 << input_count)
        if command.bitmask(inputs, outputs, arity if command.variadic else None)
    ]


def fact_lines(command: api.Command, arity: int = USUAL_ARITY) -> list[str]:
    """The description, then a table of facts. A heading with nothing to say is left out."""
    data = describe(command, arity)
    for_arity = f" (arity {arity})" if command.variadic else ""
    partner = "forward" if command.is_backward else "backward"
    lines = {
        "also named": [" ".join(command.aliases)] if command.aliases else [],
        "inputs": [str(command.inputs) or "none"],
        "outputs": [str(command.outputs) or "none"],
        "parameters": [f"{name}: {default}" for name, default in data["params"].items()],
        "flags": [" ".join(data["flags"]) or "none"],
        "rule": data["rule"],
        f"valid masks{for_arity}": list(_mask_lines(command, arity)),
        "reads": [
            f"for {outputs}: {', or else '.join(' '.join(words(s)) or 'no values' for s in sets)}"
            for outputs, sets in command.reads.choices
        ],
        "in place": [f"{output} may be {inputs}" for output, inputs in command.inplace.items()],
        partner: [data[partner] or "none"],
        "dtypes": [_dtypes(command.dtypes)],
        "backends": [_backend(backend) for backend in command.backends] or ["none"],
        f"bounds{for_arity}": [_bound_line(*entry) for entry in data["ulp"].items()],
        "domain": [f"{name} from {low} to {high}" for name, (low, high) in data["domain"].items()],
        "ONNX": [command.onnx] if command.onnx else [],
    }
    rows = [
        ("" if index else heading, entry)
        for heading, entries in lines.items()
        for index, entry in enumerate(entries)
    ]
    return [*command.doc.splitlines(), "", *table(rows)]


def _mask_lines(command: api.Command, arity: int) -> Iterator[str]:
    valid: dict[int, list[int]] = {}
    pairs = valid_masks(command, arity)
    if pairs is None:
        yield f"those of the rule; they are listed for up to {SEARCHED_SLOTS} slots"
    for inputs, outputs in pairs or []:
        valid.setdefault(outputs, []).append(inputs)
    for outputs, masks in list(valid.items())[:_MASKS_SHOWN]:
        shown = " ".join(binary(mask, command.inputs, arity) for mask in masks[:_MASKS_SHOWN])
        more = f" and {len(masks) - _MASKS_SHOWN} more" if len(masks) > _MASKS_SHOWN else ""
        yield f"outputs {binary(outputs, command.outputs, arity)} from inputs {shown}{more}"
    if len(valid) > _MASKS_SHOWN:
        yield f"and {len(valid) - _MASKS_SHOWN} more output masks"


def _bounds(command: api.Command, arity: int) -> dict[str, dict[str, float | None]]:
    if command.ulp is None:
        return {}
    floats = [dtype for dtype in command.dtypes if dtype in api.FLOATS]
    return {
        output: {dtype: command.ulp_bound(output, dtype, arity) for dtype in floats}
        for output in command.outputs.names(arity)
        if floats
    }


def _bound_line(output: str, bounds: dict[str, float | None]) -> str:
    by_bound: dict[str, list[str]] = {}
    for dtype, ulp in bounds.items():
        by_bound.setdefault(_BOUNDS_IN_WORDS.get(ulp, f"{ulp} ULP"), []).append(dtype)
    if len(by_bound) == 1:
        return f"{output}: {next(iter(by_bound))}"
    parts = (f"{bound} in {', '.join(dtypes)}" for bound, dtypes in by_bound.items())
    return f"{output}: {'; '.join(parts)}"


def _dtypes(dtypes: tuple[str, ...]) -> str:
    if not set(dtypes).issuperset(api.INTEGERS):
        return ", ".join(dtypes)
    return ", ".join([*(dtype for dtype in dtypes if dtype in api.FLOATS), "all integers"])


def _backend(backend: api.Backend) -> str:
    device = "" if backend.device == "cpu" else f" on {backend.device}"
    dtypes = "" if set(backend.dtypes) == set(api.DTYPES) else f" for {_dtypes(backend.dtypes)}"
    return f"{backend.name}{device}{dtypes}"

"""A call's operands, where some are no plain NumPy arrays."""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..registry.calls import Outputs
from ..registry.command import Command
from ..registry.dtypes import INTEGERS
from ..registry.errors import ArgumentError, Error, NumberRangeError
from ..registry.hooks import OPERAND_HOOKS
from ..registry.importing import resolve_name
from ..registry.masks import bits
from ..registry.slots import Slots
from .labelled import without_labels
from .tensors import NUMPY_DTYPES, as_input, as_output

_load_handler = cache(resolve_name)


def unwrapped(command: Command, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """The inputs as a hook gets them too: without labels, and with lists held to their type."""
    if "pandas" in sys.modules:  # which xarray imports
        inputs = _convert(inputs, "input", command.inputs, lambda _, x: without_labels(x))
    if not command.stored_in:
        return inputs
    names = command.inputs.names(command.inputs.arity_for(len(inputs)))
    by_name = dict(zip(names, inputs, strict=False))

    def fitted(slot: int, value: Any) -> Any:
        owner = command.stored_in.get(names[slot])
        if owner and isinstance(value, list | tuple | range):
            return _list_for(value, by_name.get(owner))
        return value

    return _convert(inputs, "input", command.inputs, fitted)


def _list_for(numbers: Sequence[Any], target: Any) -> Any:
    typed = as_input(target) if isinstance(target, list | tuple | range) else target
    dtype = str(getattr(typed, "dtype", None)).removeprefix("torch.")
    dtype = typed.dtype.name if isinstance(typed, np.ndarray) else dtype
    if dtype not in INTEGERS:
        return numbers
    array, limits = as_input(numbers, is_index=True), np.iinfo(NUMPY_DTYPES[dtype])
    if array.size and array.dtype.kind in "iu":
        for extreme in (int(array.min()), int(array.max())):
            if not limits.min <= extreme <= limits.max:
                raise NumberRangeError(f"the number {extreme} does not fit {dtype}")
    return array


def find_hook(inputs: Sequence[Any], outputs: Outputs, backend: str | None) -> Any:
    """The handler that takes over a call with a symbol or a lazy array in it, or None."""
    for marker, handler in OPERAND_HOOKS.items():
        for value in inputs:
            if not hasattr(type(value), marker):
                continue
            if backend is not None or not (outputs is None or isinstance(outputs, int)):
                raise ArgumentError("a call on symbols or lazy arrays takes no out= or backend=")
            return _load_handler(handler)
    return None


def as_operands(command: Command, inputs: Sequence[Any], outputs: Outputs) -> tuple[Any, Any]:
    """The call's inputs and outputs, with every tensor a NumPy array."""
    indices = set(bits(command.index_mask(command.inputs.arity_for(len(inputs)))))
    inputs = _convert(inputs, "input", command.inputs, lambda i, x: as_input(x, i in indices))
    if isinstance(outputs, list | tuple):
        outputs = _convert(outputs, "output", command.outputs, lambda _, x: as_output(x))
    return inputs, outputs


def _convert(
    values: Sequence[Any], side: str, slots: Slots, convert: Callable[[int, Any], Any]
) -> tuple[Any, ...]:
    converted: list[Any] = []
    try:
        for index, value in enumerate(values):
            converted.append(convert(index, value))
    except Error as error:
        names = slots.names(slots.arity_for(len(values)))
        name = names[len(converted)] if len(converted) < len(names) else len(converted)
        raise type(error)(f"{side} {name}: {error}") from None
    return tuple(converted)


def report_writes(outputs: Sequence[Any]) -> None:
    """Tell PyTorch that its tensors were written, so that autograd refuses their saved values."""
    if torch := sys.modules.get("torch"):
        for output in outputs:
            if isinstance(output, torch.Tensor):
                torch.autograd.graph.increment_version(output)

"""Holds what a call gives against what the graph declared."""

from collections.abc import Collection, Mapping
from typing import Any

import attrs
import numpy as np

from ..registry.dimensions import Dimension, with_sizes
from ..registry.dtypes import FLOATS
from ..registry.errors import ArgumentError, DTypeError, Error, NumberRangeError, ShapeError
from ..registry.specs import TensorSpec, spec_of
from ..runtime.cpu.buffers import empty
from ..runtime.cpu.copying import copy_into
from ..runtime.cpu.levels import CPU
from ..runtime.scalars import NumberConverter
from ..runtime.tensors import Array, as_input
from .nodes import Computation, Value


def check_names(definition: Computation, given: Collection[str]) -> None:
    """Refuse a name that no input has, and a missing input that some output needs."""
    if unknown := [name for name in given if name not in definition.inputs]:
        known = ", ".join(definition.inputs) or "none"
        raise ArgumentError(f"the program has no input {unknown[0]!r}; its inputs are: {known}")
    if len(given) == len(definition.inputs):
        return
    if missing := [name for name in definition.needed_inputs if name not in given]:
        raise ArgumentError(f"the program needs input {', '.join(missing)}")


def as_array(name: str, operand: Any, dtype: str) -> Array:
    """An input as a plain array. Numbers and lists take its dtype; a tensor keeps its own."""
    try:
        if operand is None or isinstance(operand, TensorSpec):
            raise DTypeError(f"expected a tensor, not {operand!r}")
        tensor = as_input(operand, is_index=True)
        if not isinstance(tensor, np.ndarray):
            _check_kind(spec_of(tensor), dtype)
            return NumberConverter(dtype, lambda: "its value")(tensor)
        if isinstance(operand, list | tuple | range):
            return _from_list(tensor, dtype)
        return np.asarray(tensor)
    except Error as error:
        raise type(error)(f"input {name}: {error}") from None


def _check_kind(given: TensorSpec, dtype: str) -> None:
    if given.dtype in FLOATS and dtype not in FLOATS:
        raise DTypeError(f"it is declared as {dtype}, but was given floats")


def _from_list(array: Array, dtype: str) -> Array:
    _check_kind(spec_of(array), dtype)
    if dtype in FLOATS:
        return copy_into(empty(array.shape, dtype), array, CPU)
    limits = np.iinfo(dtype)
    if array.size and not limits.min <= int(array.min()) <= int(array.max()) <= limits.max:
        raise NumberRangeError(f"the list holds a number that does not fit {dtype}")
    return array.astype(dtype)


def sized_specs(definition: Computation, given: Mapping[str, Any]) -> dict[Value, TensorSpec]:
    """The spec of each constant, and of each input that is given as a tensor or a spec."""
    check_names(definition, given)
    sizes: dict[str, tuple[Dimension, str]] = {}
    specs = {}
    for name, tensor in given.items():
        value = definition.inputs[name]
        try:
            specs[value] = _sized(name, definition.specs[value], spec_of(tensor), sizes)
        except Error as error:
            raise type(error)(f"input {name}: {error}") from None
    for value, constant in definition.constants.items():
        specs[value] = definition.specs[value]
        if isinstance(constant, TensorSpec):
            shape = with_sizes(constant.shape, {name: size for name, (size, _) in sizes.items()})
            specs[value] = attrs.evolve(constant, shape=shape)
    return specs


def _sized(
    name: str, declared: TensorSpec, actual: TensorSpec, sizes: dict[str, tuple[Dimension, str]]
) -> TensorSpec:
    if actual.dtype != declared.dtype:
        raise DTypeError(f"it is declared as {declared.dtype}, but was given {actual.dtype}")
    mismatch = f"it is declared with shape {declared.shape}, but was given {actual.shape}"
    if len(actual.shape) != len(declared.shape):
        raise ShapeError(mismatch)
    for dimension, size in zip(declared.shape, actual.shape, strict=True):
        if isinstance(size, str):
            raise ShapeError(f"its shape {actual.shape} needs a size in place of {size!r}")
        if isinstance(dimension, str):
            known, owner = sizes.setdefault(dimension, (size, name))
            if known != size:
                raise ShapeError(f"{mismatch}, and {dimension} is {known} in input {owner}")
        elif dimension != size:
            raise ShapeError(mismatch)
    return TensorSpec(actual.shape, declared.dtype, declared.format)

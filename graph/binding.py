"""Holds what a call gives against what the graph declared."""

from collections.abc import Collection, Mapping
from typing import Any, cast

import numpy as np

from ..registry.dimensions import Symbolic, solve, substitute
from ..registry.dtypes import FLOATS
from ..registry.errors import ArgumentError, DTypeError, Error, NumberRangeError, ShapeError
from ..registry.shapes import check_extent, may_equal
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


def as_number(name: str, operand: Any, dtype: str) -> int | float:
    """A weak input as a Python number."""
    number = operand.item() if getattr(operand, "shape", None) == () else operand
    if isinstance(number, float) and dtype in FLOATS:
        return float(number)
    if isinstance(number, int) and not isinstance(number, bool):
        return int(number)
    kind = "a number" if dtype in FLOATS else "an integer"
    raise DTypeError(f"input {name}: expected {kind}, not {type(number).__name__}")


def bind(
    definition: Computation, given: Mapping[str, Any]
) -> tuple[dict[Value, TensorSpec], dict[Symbolic, int]]:
    """The spec of each input that is given as a tensor or a spec, and the sizes of their names."""
    check_names(definition, given)
    specs, found = {}, []
    for name, tensor in given.items():
        value = definition.inputs[name]
        declared = definition.specs[value]
        try:
            specs[value] = declared if declared.weak else _sized(declared, spec_of(tensor))
        except Error as error:
            raise type(error)(f"input {name}: {error}") from None
        pairs = zip(declared.shape, specs[value].shape, strict=True)
        found += [
            (dimension, size, name) for dimension, size in pairs if isinstance(dimension, str)
        ]

    sizes: dict[Symbolic, Any] = {}
    owners: dict[Symbolic, str] = {}
    # Names go first, since they fix the expressions that hold them.
    for dimension, size, name in sorted(found, key=lambda entry: not entry[0].is_name):
        rest = substitute(dimension, sizes)
        if isinstance(rest, Symbolic):
            unknown, solution = solve(rest, cast("int", size)) or (dimension, size)
            sizes[unknown], owners[unknown] = solution, name
        if (expected := substitute(dimension, sizes)) != size:
            value = definition.inputs[name]
            where = f" in input {owners[dimension]}" if dimension in owners else ""
            raise ShapeError(
                f"input {name}: {_mismatch(definition.specs[value], specs[value])}, "
                f"and {dimension} is {expected}{where}"
            )
    return specs, sizes


def _sized(declared: TensorSpec, actual: TensorSpec) -> TensorSpec:
    if actual.dtype != declared.dtype:
        raise DTypeError(f"it is declared as {declared.dtype}, but was given {actual.dtype}")
    if not may_equal(declared.shape, actual.shape):
        raise ShapeError(_mismatch(declared, actual))
    for size in actual.shape:
        if isinstance(size, str):
            raise ShapeError(f"its shape {actual.shape} needs a size in place of {size!r}")
    check_extent(actual.shape, lambda: "it")
    return TensorSpec(actual.shape, declared.dtype, declared.format)


def _mismatch(declared: TensorSpec, actual: TensorSpec) -> str:
    return f"it is declared with shape {declared.shape}, but was given {actual.shape}"

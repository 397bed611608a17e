"""The tensors that `nnc run` takes and prints."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import api
from ..runtime.tensors import NUMPY_DTYPES
from .literals import excerpt, is_none, read_dtype, read_number, read_numbers, read_spec
from .npy import read_npy

_DTYPE = r"\s*((?:b?float|u?int)[0-9]+|bool)\s*"
_TYPED_LITERAL = re.compile(rf"{_DTYPE}:(.*)", re.IGNORECASE | re.DOTALL)
_SPEC = re.compile(rf"{_DTYPE}\[.*\]\s*(@\s*\w+\s*)?", re.IGNORECASE)


def read_operand(text: str | None, dtype: str | None = None) -> Any:
    """`none`, a literal, a spec or a `.npy` file. A literal that names no type takes `dtype`."""
    if text is None or is_none(text):
        return None
    if not text.strip():
        raise api.ArgumentError("an operand is empty; write none for an absent slot")
    if _SPEC.fullmatch(text):
        return read_spec(text)
    if typed := _TYPED_LITERAL.fullmatch(text):
        return _typed(typed[2], read_dtype(typed[1]))
    is_list = text.lstrip().startswith(("[", "(")) and not text.lower().endswith(".npy")
    if is_list or read_number(text) is not None:
        return read_numbers(text) if dtype is None else _typed(text, dtype)
    try:
        return read_npy(text)
    except FileNotFoundError:
        if "/" in text or text.lower().endswith(".npy"):
            raise
        raise api.ArgumentError(
            f"{excerpt(text)} is no file, and no literal such as 2.5, [1,2] or float32:[1,2]"
        ) from None


def _typed(text: str, dtype: str) -> NDArray[Any]:
    # As objects, integers keep every digit and a ragged list shows.
    numbers = np.array(read_numbers(text), dtype=object)
    kinds = set(map(type, numbers.ravel()))
    if list in kinds:
        raise api.ShapeError(f"the rows of {excerpt(text)} differ in length")
    if float in kinds and dtype in api.INTEGERS:
        raise api.DTypeError(f"{excerpt(text)} has floats, but must be {dtype}")
    if dtype == "bool" and (float in kinds or not set(numbers.ravel()) <= {0, 1}):
        raise api.DTypeError(f"{excerpt(text)} must be bool: true, false, 1 or 0")
    try:
        with np.errstate(over="ignore"):
            wide = "float64" if dtype in api.FLOATS else dtype
            return np.array(numbers.tolist(), wide).astype(NUMPY_DTYPES[dtype])
    except OverflowError:
        raise api.NumberRangeError(f"{excerpt(text)} does not fit {dtype}") from None


def tensor_lines(name: str, array: NDArray[Any]) -> Iterator[str]:
    """A tensor's name, spec and values. NumPy leaves out the middle of a large one."""
    values = np.array2string(array, 100, separator=", ", formatter={"all": str}).splitlines()
    heading = f"{name}: {api.TensorSpec(array.shape, array.dtype)} ="
    if len(values) == 1:
        yield f"{heading} {values[0]}"
    else:
        yield from (heading, *values)


def tensor_report(array: NDArray[Any], path: str | None) -> dict[str, Any]:
    """A tensor as JSON data: with all its values, or with the file that has them."""
    content = {"values": array.tolist()} if path is None else {"file": path}
    return {"shape": array.shape, "dtype": array.dtype.name, **content}

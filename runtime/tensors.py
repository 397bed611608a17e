"""What users pass as tensors, as NumPy arrays."""

from collections.abc import Iterable, Sequence
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..registry.dtypes import dtype_name
from ..registry.errors import DTypeError, LimitError, ShapeError, TensorError
from ..registry.importing import import_module
from ..registry.specs import MAX_RANK, TensorSpec
from .labelled import without_labels

Array = NDArray[Any]


class _NumpyDtypes(dict[str, np.dtype[Any]]):
    def __missing__(self, name: str) -> np.dtype[Any]:
        if name == "bfloat16":
            import_module("ml_dtypes")  # it teaches NumPy the name, and takes longer than NumPy
        return self.setdefault(name, np.dtype(name))


NUMPY_DTYPES = _NumpyDtypes()
"""Each element type by name."""

_names_by_number: dict[int, str] = {}
_NUMBER_TYPES = frozenset({int, float, bool})
_DEVICES = {1: "cpu", 2: "cuda", 3: "cpu", 11: "cpu", 13: "cuda"}
"""By DLPack's numbers. 3 and 11 are pinned host memory, and 13 is CUDA's managed memory."""


def dtype_of(array: Array) -> str:
    """The name of an array's element type. NumPy builds the name anew each time."""
    name = _names_by_number.get(array.dtype.num)
    return name or _names_by_number.setdefault(array.dtype.num, dtype_name(array.dtype))


def device_of(tensors: Iterable[Any]) -> str:
    """The kind of device that a call's tensors are on. Numbers and specs are on any."""
    kinds = {x.__dlpack_device__()[0] for x in tensors if hasattr(type(x), "__dlpack_device__")}
    devices = sorted({_DEVICES.get(kind, f"device type {int(kind)}") for kind in kinds})
    if len(devices) > 1:
        raise TensorError(f"the tensors are on {' and '.join(devices)}; move them to one device")
    return devices[0] if devices else "cpu"


def as_input(value: Any, is_index: bool = False) -> Any:
    """A plain array, a Python number, a spec or None. Arrays and DLPack tensors are not copied."""
    if value is None or type(value) in (np.ndarray, int, float, TensorSpec):
        return value
    if isinstance(value, list | tuple | range | np.generic | bool | complex):
        array = _from_sequence(value)
        return array.astype(np.int64) if is_index and not array.size else array
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    return _as_array(without_labels(value))


def as_output(value: Any) -> Array | None:
    """A plain array that shares the memory of a given output, or None."""
    return None if value is None else _as_array(value)


def _as_array(value: Any) -> Array:
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ndarray):
        if isinstance(value, np.ma.MaskedArray):
            raise DTypeError("masked arrays are refused; fill or compress the array first")
        if type(value).__array_ufunc__ is not np.ndarray.__array_ufunc__:
            raise DTypeError(
                f"a {type(value).__name__} has arithmetic of its own, which nnc would ignore; "
                "for its bare values, pass np.asarray(x)"
            )
        return np.asarray(value)
    if hasattr(type(value), "__dlpack__"):
        return _from_dlpack(value)
    raise DTypeError(f"expected an array or a DLPack tensor, not {type(value).__name__}")


def _with_plain_items(value: Any, depth: int = 0) -> Any:
    """A nested list whose tensors, at any depth, have passed the checks for a tensor."""
    if value is None or isinstance(value, Number | np.generic | range | str | bytes):
        return value
    if not isinstance(value, Sequence):
        return _as_array(without_labels(value))
    if depth >= MAX_RANK:
        raise LimitError(f"the list is nested past the limit of rank {MAX_RANK}")
    if _NUMBER_TYPES.issuperset(map(type, value)):
        return value
    return [_with_plain_items(item, depth + 1) for item in value]


def _from_sequence(value: Any) -> Array:
    value = _with_plain_items(value)
    try:
        return np.asarray(value)
    except (ValueError, RuntimeError, TypeError) as error:
        if "maximum number of dimension" in str(error):
            raise LimitError(f"the list is nested past the limit of rank {MAX_RANK}") from None
        if "inhomogeneous" in str(error):
            raise ShapeError("the list is no tensor: its rows differ in length") from None
        raise ShapeError(f"the list is no tensor: {error}") from None


def _from_dlpack(tensor: Any) -> Array:
    if getattr(tensor, "requires_grad", False):
        raise TensorError("the tensor tracks gradients, which nnc would lose; pass its .detach()")
    # DLPack exports the memory of a lazily negated tensor, without the sign.
    if getattr(tensor, "is_neg", bool)():
        raise TensorError("the tensor is a lazily negated view; pass its .resolve_neg()")
    try:
        array = np.from_dlpack(tensor)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        dtype = getattr(tensor, "dtype", "unknown")
        if "bfloat16" in str(dtype):
            raise DTypeError(
                "NumPy cannot take bfloat16 through DLPack; for a PyTorch tensor, "
                "pass t.view(torch.int16).numpy().view(ml_dtypes.bfloat16)"
            ) from None
        raise TensorError(f"DLPack cannot share this {dtype} tensor on the CPU: {error}") from None
    # For a null data pointer, NumPy allocates memory; a slice has its offset for a pointer.
    offset = getattr(tensor, "storage_offset", int)() * array.itemsize
    if array.size and (array.flags.owndata or (offset and array.ctypes.data == offset)):
        raise TensorError(
            f"this {type(tensor).__name__} has no memory of its own, as a masked, fake, traced "
            "or lazy zero tensor has none; pass a plain tensor"
        )
    return array

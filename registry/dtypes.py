"""Element types by name, and NumPy's promotion rules for them."""

from collections.abc import Iterable
from functools import cache, reduce
from typing import Any

from .errors import DTypeError

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
NUMBERS = FLOATS + INTEGERS
DTYPES = (*NUMBERS, "bool")
HALVES = ("float16", "bfloat16")

ITEMSIZE = {name: int(name.lstrip("abfilnotu")) // 8 for name in NUMBERS} | {"bool": 1}


def dtype_name(dtype: Any) -> str:
    """The name of a supported type, from a name, a NumPy dtype or a NumPy scalar type."""
    if isinstance(dtype, str):
        name = str(dtype)
    elif dtype is float or dtype is int:
        name = f"{dtype.__name__}64"
    elif isinstance(dtype, type):
        name = dtype.__name__
    else:
        name = str(getattr(dtype, "name", dtype)).removeprefix("torch.")
    if name not in ITEMSIZE:
        raise DTypeError(f"dtype {name!r} is not supported; the types are {', '.join(DTYPES)}")
    return name


def promote_all(dtypes: Iterable[str]) -> str:
    """`np.result_type`, and float32 or wider for the pairs with bfloat16 that NumPy refuses."""
    return _promote_set(frozenset(dtypes))


@cache
def _promote_set(dtypes: frozenset[str]) -> str:
    # Floats go first: int8 and uint8 each fit float16, though their own promotion does not.
    return reduce(_promote, sorted(dtypes, key=DTYPES.index))


def _promote(first: str, second: str) -> str:
    size, other_size = ITEMSIZE[first], ITEMSIZE[second]
    if second == "bool":
        return first
    if second in FLOATS:
        return second if other_size > size else "float32"
    if first in FLOATS:
        return first if size > other_size else f"float{min(16 * other_size, 64)}"
    if first[0] == second[0]:
        return first if size > other_size else second
    if size > other_size:
        return first
    return f"int{16 * other_size}" if other_size < 8 else "float64"

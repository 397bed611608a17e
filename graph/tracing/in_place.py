"""What it takes to give `+=` and item assignment the meaning that they have in NumPy."""

import dis
import sys
from functools import cache
from types import FrameType
from typing import Any

import attrs
import numpy as np


@attrs.define(eq=False)
class Memory:
    """Shared by the symbols that would be views of one array."""

    version: int = 0
    """How often it has changed in place."""
    is_argument: bool = False


def is_sole_accumulator(inputs: tuple[Any, ...], out: tuple[Any, ...]) -> bool:
    """Whether `array += symbol` may simply bind the array's one name to the sum.

    Any other name or view would keep the old values. Call this from `__array_ufunc__` itself.
    """
    return (
        bool(out)
        and type(out[0]) is np.ndarray
        and out[0] is inputs[0]
        and out[0].flags.owndata
        and out[0].flags.writeable
        and _is_at_an_operator(sys._getframe(2))
        and sys.getrefcount(out[0]) <= _references_of_one_name()
    )


def _is_at_an_operator(frame: FrameType) -> bool:
    """`np.add(a, b, out=a)` reaches the same hook, and binds no name."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "BINARY_OP"


@cache
def _references_of_one_name() -> int:
    """Python and NumPy hold some too, and how many depends on their versions."""

    class Probe:
        def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = ()) -> int:
            return sys.getrefcount(out[0])

    total: Any = np.zeros(1)
    total += Probe()
    return int(total)

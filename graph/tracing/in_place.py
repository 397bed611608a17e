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
        and sys.getrefcount(out[0]) + _borrowed(sys._getframe(2)) <= _references_of_one_name()
    )


def _is_at_an_operator(frame: FrameType) -> bool:
    """`np.add(a, b, out=a)` reaches the same hook, and binds no name."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "BINARY_OP"


def _borrowed(frame: FrameType) -> int:
    """The most references to the target of a frame's `+=` that its count may leave out.

    From Python 3.14, the stack may borrow a local's reference, and a parameter its caller's.
    """
    if "LOAD_FAST_BORROW" not in dis.opmap:
        return 0
    code = frame.f_code
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    store = next(step for step in steps if step.offset > frame.f_lasti)
    if not store.opname.startswith("STORE_FAST"):
        return 0
    name = _names_in(store)[0]
    on_the_stack = any(
        "BORROW" in step.opname and name in _names_in(step)
        for step in steps
        if step.positions and step.positions.lineno == frame.f_lineno
    )
    return on_the_stack + (name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])


def _names_in(step: dis.Instruction) -> tuple[str, ...]:
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)


@cache
def _references_of_one_name() -> int:
    """Python and NumPy hold some too, and how many depends on their versions."""

    class Probe:
        def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = ()) -> int:
            return sys.getrefcount(out[0])

    totals: list[Any] = [np.zeros(1)]  # an item is never borrowed
    totals[0] += Probe()
    return int(totals[0])

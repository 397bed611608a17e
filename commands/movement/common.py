"""What the declarations of this family share."""

from functools import partial
from typing import Any

from ...registry.declare import register_command
from ...registry.dimensions import Symbolic
from ...registry.dtypes import DTYPES, FLOATS, ITEMSIZE
from ...registry.errors import NumberRangeError
from ...registry.parameters import as_number
from ..backends import cpu_backends

on_cpu = cpu_backends("nnc.commands.movement.kernels")
movement = partial(register_command, outputs="y", dtypes=DTYPES, ulp=0)


def as_value(value: Any) -> Any:
    """A number or a bool to fill with. In a graph it may be a dimension too."""
    return value if isinstance(value, bool | Symbolic) else as_number(value)


def check_value(value: Any, dtype: str) -> None:
    """Refuse a value that a type of whole numbers cannot hold exactly."""
    if dtype in FLOATS or not isinstance(value, int | float):
        return
    count = 2 if dtype == "bool" else 256 ** ITEMSIZE[dtype]
    lowest = -count // 2 if dtype.startswith("int") else 0
    if not lowest <= value < lowest + count or value % 1:
        raise NumberRangeError(f"parameter value: {dtype} cannot hold it exactly")

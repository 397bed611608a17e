"""A command's typed, hashable parameters."""

import math
import numbers
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import attrs

from .errors import ArgumentError, Error

_REQUIRED = object()
_ACCEPTED: dict[object, type] = {int: numbers.Integral, float: numbers.Real, bool: bool, str: str}


@attrs.frozen
class Param:
    """A parameter of a command. It is required unless it has a default.

    `type` is `int`, `float`, `bool` or `str`, or a function that checks a value and returns it
    in a hashable form. A number must be `at_least` one bound and `below` another, if given.
    """

    type: Callable[[Any], Hashable]
    default: Any = _REQUIRED
    at_least: float | None = attrs.field(default=None, kw_only=True)
    below: float | None = attrs.field(default=None, kw_only=True)

    @property
    def required(self) -> bool:
        """Whether a call must give a value."""
        return self.default is _REQUIRED

    def convert(self, value: Any) -> Any:
        """`value` as the command receives it."""
        if value is None and self.default is None:
            return None
        # NumPy's scalars stand for Python's, though its bool is no subclass.
        value = as_python_scalar(value)
        accepted = _ACCEPTED.get(self.type)
        if accepted and (
            not isinstance(value, accepted) or isinstance(value, bool) != (accepted is bool)
        ):
            raise TypeError(f"expected {self.type.__name__}, not {type(value).__name__}")
        converted: Any = self.type(value)
        if self.at_least is not None and not converted >= self.at_least:
            raise ValueError(f"it must be at least {self.at_least}, not {converted}")
        if self.below is not None and not converted < self.below:
            raise ValueError(f"it must be below {self.below}, not {converted}")
        hash(converted)
        return converted


class OneOf:
    """The type of a parameter that is one of a few words."""

    def __init__(self, choices: tuple[str, ...]) -> None:
        self.choices = choices

    def __call__(self, value: Any) -> str:
        """`value`, if it is among the choices."""
        if not isinstance(value, str) or value not in self.choices:
            raise ValueError(f"{value!r} is none of {', '.join(self.choices)}")
        return str(value)


def as_python_scalar(value: Any) -> Any:
    """A NumPy scalar or a 0-d array as Python's own. Anything else stays as it is."""
    if getattr(value, "ndim", None) != 0 or not hasattr(value, "item"):
        return value
    number = value.item()
    if number == 0 and str(getattr(value, "dtype", "")) in ("float32", "bfloat16"):
        # A processor that was told to flush subnormals widens them to zero, so go by the bits.
        width = 8 * value.itemsize
        sign, steps = divmod(int(value.view(f"uint{width}")), 1 << width - 1)
        return math.copysign(math.ldexp(steps, -117 - width), -sign)
    return number


def as_number(value: Any) -> int | float:
    """The type of a parameter that keeps an int an int, and a float a float."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"expected a number, not {type(value).__name__}")
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def bind_params(declared: Mapping[str, Param], given: Mapping[str, Any]) -> dict[str, Any]:
    """A checked value for every declared parameter, in the declared order."""
    if "axis" in given and "axis" not in declared and "axes" in declared:
        if "axes" in given:
            raise ArgumentError("axis is another name of parameter axes: give one of them")
        given = {"axes" if name == "axis" else name: value for name, value in given.items()}
    for name in given:
        if name not in declared:
            known = ", ".join(declared) or "none"
            raise ArgumentError(f"no parameter is named {name!r}; the parameters are: {known}")
    bound = {}
    for name, param in declared.items():
        if name not in given and param.required:
            raise ArgumentError(f"parameter {name} is missing")
        try:
            bound[name] = param.convert(given.get(name, param.default))
        except (TypeError, ValueError, OverflowError) as error:
            kind = type(error) if isinstance(error, Error) else ArgumentError
            raise kind(f"parameter {name}: {error}") from None
    return bound


def as_tuples(value: Any) -> Any:
    """A value that was read from text, with its lists as the hashable tuples they stand for."""
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value

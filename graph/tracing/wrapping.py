"""What the functions that `jit` and `grad` return have in common."""

import inspect
import operator
import sys
from collections.abc import Callable
from functools import reduce, update_wrapper
from types import FunctionType, MethodType
from typing import Any

from ...registry.errors import ArgumentError


class Transformed:
    """Has the name and signature of the function that it wraps, binds as it does, and pickles."""

    __nnc_transform__ = True
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], *options: Any) -> None:
        if not callable(function):
            raise ArgumentError(f"expected a function, not {type(function).__name__}")
        update_wrapper(self, function, updated=())  # type: ignore[arg-type]
        self._options = options

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.__wrapped__!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        _keep_findable(inspect.unwrap(self.__wrapped__))
        return type(self), (self.__wrapped__, *self._options)


def _keep_findable(function: Any) -> None:
    """Pickle finds a function by its name, which a decorator has given to the wrapper."""
    if type(function) is not FunctionType:
        return
    path = function.__qualname__.split(".")
    found = reduce(
        lambda x, name: getattr(x, name, None), path, sys.modules.get(function.__module__)
    )
    while hasattr(found, "__wrapped__"):
        found = found.__wrapped__  # type: ignore[union-attr]
        path.append("__wrapped__")
    if found is function:
        function.__qualname__ = ".".join(path)


def positions_of(numbers: Any, label: str) -> tuple[int, ...]:
    """An argument's position, or several, as a tuple."""
    try:
        return tuple(
            map(operator.index, numbers if isinstance(numbers, list | tuple | range) else [numbers])
        )
    except TypeError:
        raise ArgumentError(f"{label} must be an int or a tuple of them, not {numbers!r}") from None

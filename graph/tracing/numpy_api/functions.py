"""`__array_function__`: the table of NumPy's functions, and how a call is held against it."""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any, NamedTuple, TypeVar

from ....registry.errors import ArgumentError, Error
from ..refusals import refusal
from .operands import Tensor, Tensors, as_symbol, is_traced

Function = TypeVar("Function", bound=Callable[..., Any])

# An implementation lists these only to keep NumPy's order of arguments. Other values are refused.
_ONLY_VALUES: dict[str, tuple[Any, ...]] = {
    "out": (None,),
    "order": (None, "C"),
    "casting": ("same_kind",),
    "device": (None, "cpu"),
}


class _Entry(NamedTuple):
    implementation: Callable[..., Any]
    gives_view: bool


class ViewOf(NamedTuple):
    """What an implementation returns where NumPy gives a view for some arguments only."""

    base: Any
    result: Any


TABLE: dict[Callable[..., Any], _Entry] = {}
_signatures: dict[Callable[..., Any], Any] = {}


def implements(*functions: Any, view: bool = False) -> Callable[[Function], Function]:
    """Enter an implementation, which has NumPy's names for the arguments that it can follow.

    Args:
        functions: NumPy's functions.
        view: NumPy may return a view of the first argument, which matters to changes in place.
    """

    def enter(implementation: Function) -> Function:
        TABLE.update(dict.fromkeys(functions, _Entry(implementation, view)))
        return implementation

    return enter


def unsupported(what: str) -> Error:
    """The refusal of a call that commands do not express."""
    return refusal(
        f"{what} cannot be traced. Write it with the functions that docs/tracing.md lists, "
        "compute it outside and pass the result in, or declare it with nnc.register_command"
    )


def apply_function(symbol: Any, function: Any, args: Any, kwargs: Any) -> Any:
    """The result of a NumPy function that has `symbol` among its arguments."""
    name = f"{function.__module__}.{function.__name__}"
    if function not in TABLE:
        raise unsupported(name)
    implementation, gives_view = TABLE[function]
    form = _signatures.get(function) or _signatures.setdefault(function, signature(implementation))
    if "like" in form.parameters:  # NumPy takes it out of the call
        kwargs = kwargs | {"like": symbol}
    try:
        call = form.bind(*args, **kwargs)
    except TypeError as error:
        followed = ", ".join(key for key in form.parameters if key not in _ONLY_VALUES)
        raise refusal(f"{name} {error}; on symbols it takes {followed}", ArgumentError) from None
    for key, value in call.arguments.items():
        parameter = form.parameters[key]
        if parameter.annotation is Tensors or (
            parameter.annotation is Tensor and parameter.kind is Parameter.VAR_POSITIONAL
        ):
            call.arguments[key] = [as_symbol(item, symbol) for item in value]
        elif parameter.annotation is Tensor and (
            value is not None or parameter.default is not None
        ):
            call.arguments[key] = as_symbol(value, symbol)
        elif key in _ONLY_VALUES and not _is_among(value, (parameter.default, *_ONLY_VALUES[key])):
            raise refusal(f"{name} is not traced with this {key}=; leave it out", ArgumentError)
    result = implementation(*call.args, **call.kwargs)
    if gives_view and is_traced(result):
        result = ViewOf(call.args[0], result)
    if isinstance(result, ViewOf):
        return result.base._viewed_as(result.result)
    return result.copy() if is_traced(result) else result


def _is_among(value: Any, allowed: tuple[Any, ...]) -> bool:
    return (value is None or isinstance(value, str)) and value in allowed

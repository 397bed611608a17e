"""A Python function as a command's body, and the slots and parameters that its signature gives."""

import inspect
import types
import typing
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from inspect import Parameter
from typing import Any

import attrs

from ...registry.errors import GraphError, RegistrationError
from ...registry.hooks import hook
from ...registry.parameters import OneOf, Param, as_python_scalar
from ...registry.slots import Slots

Function = Callable[..., Any]

_PLAIN_TYPES = (bool, int, float, str)


@attrs.frozen(eq=False)
class Definition:
    """The body of a command that `define` made."""

    function: Function
    inputs: Slots
    stabilize: bool
    """Whether the idioms in it are replaced."""
    is_builtin: bool
    options: Mapping[str, Any]
    """The arguments of `define`, from which a copy can be made in another registry."""

    def __call__(self, inputs: Sequence[Any], outputs: Sequence[Any], **params: Any) -> list[Any]:
        """A result, or None, for each of `outputs`."""
        results = self.results(inputs, params)
        if len(results) != len(outputs):
            raise RegistrationError(
                f"the body returned {len(results)} results, but the command has "
                f'{len(outputs)} outputs; name them, as in define(outputs="y z")'
            )
        for index, (result, given) in enumerate(zip(results, outputs, strict=True)):
            if result is None and (given or all(each is None for each in results)):
                raise GraphError(f"the body returned None for output {index}")
        return results

    def results(self, inputs: Sequence[Any], params: Any) -> list[Any]:
        """What the function returns, as a list."""
        returned = self.function(*inputs, **params)
        return list(returned) if isinstance(returned, tuple | list) else [returned]


@attrs.frozen(eq=False)
class TracedGradients:
    """The body of a definition's backward command: the definition, differentiated."""

    definition: Definition
    elementwise: bool

    def __call__(self, inputs: Sequence[Any], outputs: Sequence[Any], **params: Any) -> Any:
        """The gradients that can be had from the inputs that have values."""
        return hook("gradients of a definition")(self, inputs, outputs, params)


def slots_of(function: Function) -> list[str]:
    """The positional arguments as slots: optional if they default to None, repeated if starred."""
    slots = []
    for name, argument in inspect.signature(function).parameters.items():
        if argument.kind is Parameter.VAR_KEYWORD:
            raise RegistrationError(f"**{name} cannot be declared: name each parameter")
        if argument.kind is Parameter.KEYWORD_ONLY:
            continue
        if argument.kind is Parameter.VAR_POSITIONAL:
            slots.append(f"{name}*")
        elif argument.default is Parameter.empty:
            slots.append(name)
        elif argument.default is None:
            slots.append(f"{name}?")
        else:
            raise RegistrationError(
                f"{name} is positional, so it is a tensor, and its only default can be None; "
                f"to make it a parameter, put it after a *, as in (x, *, {name}=...)"
            )
    if not slots:
        raise RegistrationError("a definition needs a positional argument, for an input tensor")
    return slots


def params_of(function: Function) -> dict[str, Param]:
    """The keyword-only arguments as parameters, typed by annotation or else by default."""
    params = {}
    for name, argument in inspect.signature(function).parameters.items():
        if argument.kind is Parameter.KEYWORD_ONLY:
            kind = _param_type(_evaluated(argument.annotation, function), argument.default)
            required = argument.default is Parameter.empty
            params[name] = Param(kind) if required else Param(kind, argument.default)
    return params


def annotated_outputs(function: Function) -> list[str] | int | None:
    """The names or the count of the results, if the return annotation is a tuple that has them."""
    annotation = _evaluated(inspect.signature(function).return_annotation, function)
    if hasattr(annotation, "_fields"):
        return list(annotation._fields)
    members = typing.get_args(annotation)
    return len(members) if typing.get_origin(annotation) is tuple and ... not in members else None


def as_hashable(value: Any) -> Hashable:
    """The type of a parameter that takes any plain value. Lists become tuples."""
    if isinstance(value, list | tuple):
        return tuple(map(as_hashable, value))
    value = as_python_scalar(value)
    try:
        hash(value)
    except TypeError:
        raise TypeError(
            f"expected a hashable value, not {type(value).__name__}; a tensor goes in a slot"
        ) from None
    return typing.cast(Hashable, value)


def _param_type(annotation: Any, default: Any) -> Callable[[Any], Hashable]:
    if annotation is Parameter.empty:
        annotation = next((kind for kind in _PLAIN_TYPES if isinstance(default, kind)), None)
    members = typing.get_args(annotation)
    if typing.get_origin(annotation) is typing.Literal and all(type(m) is str for m in members):
        return OneOf(members)
    if default is None and typing.get_origin(annotation) in (typing.Union, types.UnionType):
        others = [member for member in members if member is not types.NoneType]
        annotation = others[0] if len(others) == 1 else None
    return annotation if annotation in _PLAIN_TYPES else as_hashable


def _evaluated(annotation: Any, function: Function) -> Any:
    """An annotation that `from __future__ import annotations` left as text."""
    if not isinstance(annotation, str):
        return annotation
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    with suppress(NameError, AttributeError):  # it names what only a type checker imports
        namespace = getattr(inspect.unwrap(function), "__globals__", {})
        return typing.get_type_hints(holder, namespace)["value"]
    return Parameter.empty

"""Makes a whole command from a function in other commands.

Declaring modules import this, so it imports neither NumPy nor a compiled module. Whatever traces
a body is reached through a hook, and a built-in definition is not traced until it is called.
"""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, Literal, cast, overload

from ..registry.catalog import BUILTIN, Registry, registry_for
from ..registry.command import Command
from ..registry.declaration import Body
from ..registry.declare import register_command
from ..registry.dtypes import DTYPES, NUMBERS
from ..registry.errors import ArgumentError, Error, RegistrationError
from ..registry.flags import Flags
from ..registry.hooks import hook
from ..registry.places import caller
from ..registry.rules import Rule
from ..registry.slots import Slots, words
from .definitions.definition import (
    Definition,
    Function,
    TracedGradients,
    annotated_outputs,
    params_of,
    slots_of,
)
from .derivatives import (
    BodyReference,
    BodySpecs,
    Rules,
    register_body_backends,
    register_derivative,
    rule_for,
    unused_name,
)


@overload
def define(function: Function, /, **options: Any) -> Command: ...
@overload
def define(function: None = None, /, **options: Any) -> Callable[[Function], Command]: ...
def define(
    function: Function | None = None,
    /,
    *,
    derivative: Rules | Literal[False] | None = None,
    rule: Rule | Callable[[int, int], bool] | None = None,
    stabilize: bool | None = None,
    **fields: Any,
) -> Command | Callable[[Function], Command]:
    """Declare a command by its body, and return its record. Use it bare, or with options.

    Positional arguments are slots, optional if they default to None, and keyword-only ones are
    parameters. The rule, tensor-auto, flags, kernel, reference and backward command all follow.

    Args:
        function: The body, in commands, operators and NumPy's functions.
        derivative: Rules for the gradients, as `register_derivative` takes them, or False for no
            backward command. By default, the body is differentiated.
        rule: The valid masks: `needs(...)`, or an `(inputs, outputs) -> bool` validator.
        stabilize: False keeps idioms such as `log(1 + exp(x))` as they are written.
        **fields: Any argument of `register_command`, in place of what would be derived.
    """
    if function is None:
        return partial(define, derivative=derivative, rule=rule, stabilize=stabilize, **fields)
    if not callable(function) or not hasattr(function, "__name__"):
        raise ArgumentError(f"define takes a function, not {type(function).__name__}")
    options = {name: value for name, value in fields.items() if name != "registry"}
    options |= {"rule": rule, "stabilize": stabilize, "derivative": derivative and None}
    is_builtin = registry_for(function.__module__) is BUILTIN
    try:
        inputs = Slots.parse(fields.pop("inputs", None) or slots_of(function))
        params = params_of(function) | dict(fields.pop("params", None) or {})
    except Error as error:
        raise RegistrationError(f"{function.__name__}, declared at {caller()}: {error}") from None
    # nnc's own definitions are the stable forms, and may be written with the idioms themselves.
    stabilize = not is_builtin if stabilize is None else stabilize
    body = Definition(function, inputs, stabilize, is_builtin, options)

    count, elementwise = 1, False
    if not is_builtin:
        count, elementwise = hook("survey of a definition")(body, params, fields.get("example"))
    elementwise = fields.get("elementwise", elementwise)
    taken = [*map(_stem, inputs.declared), *params]
    outputs = Slots.parse(fields.get("outputs") or _output_names(function, count, taken))
    derived = {
        "params": params,
        "dtypes": NUMBERS if is_builtin else DTYPES,
        "flags": Flags.INPLACE if elementwise and "inplace" not in fields else Flags.NONE,
        **_fields_from(body, inputs, outputs, elementwise, is_builtin),
    }
    command = register_command(**derived | fields)(_declaration(function, rule))
    register_body_backends(command)
    if derivative:
        register_derivative(command, derivative)
    elif derivative is None and "backward" not in fields:
        declare = partial(_declare_backward, command, body)
        command.registry.add_later(f"{command.stem}_backward", declare)
    return command


def _fields_from(
    body: Body, inputs: Slots, outputs: Slots, elementwise: bool, is_builtin: bool
) -> dict[str, Any]:
    """The arguments of `register_command` that any body gives."""
    return {
        "inputs": inputs.declared,
        "outputs": outputs.declared,
        "elementwise": elementwise,
        "body": body,
        "tensor_auto": BodySpecs(body),
        "reference": None if is_builtin else BodyReference(body, inputs, outputs, elementwise),
    }


def _stem(word: str) -> str:
    return word.rstrip("?*")


def _output_names(function: Function, count: int, taken: Collection[str]) -> list[str]:
    annotated = annotated_outputs(function) or count
    if isinstance(annotated, list):
        return [unused_name(name, taken) for name in annotated]
    suffixes = [""] if annotated == 1 else list(map(str, range(annotated)))
    stem = "z" if any(f"y{suffix}" in taken for suffix in suffixes) or "y" in taken else "y"
    return [unused_name(stem + suffix, taken) for suffix in suffixes]


def _declaration(like: Function, rule: Any) -> Function:
    """What `register_command` decorates: the name and description of `like`, and a mask rule."""

    def stated() -> Any:
        return rule

    def validator(inputs: int, outputs: int) -> Any:
        return rule(inputs, outputs)

    declaration: Function = validator if callable(rule) else stated
    for attribute in ("__name__", "__module__", "__doc__"):
        setattr(declaration, attribute, getattr(like, attribute))
    return declaration


def _declare_backward(forward: Command, definition: Definition) -> None:
    """The backward command of a definition that has no derivative rules."""
    operands, results = forward.inputs.declared, forward.outputs.declared
    taken = [*map(_stem, operands + results), *forward.params]
    seeds = [
        unused_name(f"g_{_stem(word)}" if index else "g", taken) + word[len(_stem(word)) :]
        for index, word in enumerate(results)
    ]
    inputs = Slots.parse([*seeds, *operands, *(word.rstrip("?") for word in results)])
    outputs = Slots.parse([f"d{word.rstrip('?')}" for word in operands])
    body = TracedGradients(definition, forward.elementwise)
    without = {*words(forward.no_gradient), *forward.indices}
    differentiable = [word for word in operands if not {word, _stem(word)} & without]
    if not differentiable:
        return

    reads: Mapping[str, list[list[str]]] = {word: [list(operands)] for word in differentiable}
    if not definition.is_builtin:
        reads = hook("reads of traced gradients")(body, forward) or reads
    # Every slot of an element-wise command broadcasts to one shape, so `g` can stand in for any.
    shapes = [] if forward.elementwise else operands
    needed = {
        f"d{word.rstrip('?')}": [
            frozenset(slot for slot in (*seeds, *shapes, *choice) if "?" not in slot)
            | ({word} if "?" in word else set())
            for choice in reads[word]
        ]
        for word in differentiable
    }
    declaration = _declaration(definition.function, rule_for(needed, inputs))
    declaration.__doc__ = f"The gradients of {forward.stem}, from its body."
    backward = register_command(
        name=f"{forward.stem}_backward",
        reads={
            f"d{word.rstrip('?')}": " | ".join(" ".join(seeds + choice) for choice in reads[word])
            for word in differentiable
        },
        indices=dict.fromkeys(forward.indices, _stem(seeds[0])),
        dtypes=forward.dtypes,
        registry=cast("Registry", forward.registry),
        replace=True,
        **_fields_from(body, inputs, outputs, forward.elementwise, definition.is_builtin),
    )(declaration)
    register_body_backends(backward)

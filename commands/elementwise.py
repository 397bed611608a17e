"""Declares an element-wise command from its formula, and its backward command from rules."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..registry.catalog import BUILTIN
from ..registry.command import Command
from ..registry.declaration import Reference, UlpBound
from ..registry.declare import register_command
from ..registry.dtypes import DTYPES
from ..registry.errors import DTypeError
from ..registry.flags import Flags
from ..registry.inference import SlotSpecs, float_from_inputs, forward_from_inputs
from ..registry.rules import Rule
from ..registry.slots import Slots
from ..registry.specs import TensorSpec
from .backends import formula_backends

if TYPE_CHECKING:
    from ..graph.derivatives import Rules

CORRECTLY_ROUNDED = 0.5

Function = Callable[..., Any]


def _within(ulp: float, *, float64: float) -> UlpBound:
    """A bound that is looser in float64, which has no wider type to work in."""
    return lambda _output, dtype, _arity: float64 if dtype == "float64" else ulp


FUNCTION_BOUND = _within(1, float64=2)
ACTIVATION_BOUND = _within(2, float64=4)
GRADIENT_BOUND = _within(4, float64=8)


def elementwise(
    *, exact: Function, masks: Rule | None = None, **fields: Any
) -> Callable[[Function], Command]:
    """Declare a command whose formula is the decorated function. Its arguments are the slots.

    Args:
        exact: `(xp, *inputs, **params) -> y`, the reference, which shares no code with the formula.
        masks: The valid masks, if not just those with every slot.
        **fields: Any other argument of `register_command`. By default, the command takes every
            type, works in place and is correctly rounded.
    """

    def declare(formula: Function) -> Command:
        arguments = inspect.getfullargspec(inspect.unwrap(formula))

        def declaration() -> Rule | None:
            return masks

        for attribute in ("__name__", "__module__", "__doc__"):
            setattr(declaration, attribute, getattr(formula, attribute))
        defaults: dict[str, Any] = {
            "inputs": [*arguments.args, *([f"{arguments.varargs}*"] if arguments.varargs else [])],
            "outputs": "y",
            "flags": Flags.INPLACE,
            "dtypes": DTYPES,
            "reference": lambda xp, slots, **params: [exact(xp, *slots, **params)],
            "ulp": CORRECTLY_ROUNDED,
        }
        register = register_command(elementwise=True, formula=formula, **defaults | fields)
        return formula_backends(register(declaration))

    return declare


def float_function(**fields: Any) -> Callable[[Function], Command]:
    """As `elementwise`, for a command that gives float64 for integers."""
    return elementwise(tensor_auto=float_from_inputs, **fields)


def derivative(
    forward: Command, rules: "Rules", *, exact: Sequence[Function] = (), **fields: Any
) -> None:
    """Declare the backward command as `register_derivative` does, once it is first needed.

    `exact` has a reference for each gradient: `xp`, then slots and parameters by name.
    """

    def declare() -> None:
        from ..graph.derivatives import register_derivative

        defaults: dict[str, Any] = {"ulp": CORRECTLY_ROUNDED}
        if exact:
            defaults["reference"] = _by_name(exact, lambda: backward.inputs)
        backward: Command = formula_backends(
            register_derivative(forward, rules, **defaults | fields)
        )

    BUILTIN.add_later(f"{forward.stem}_backward", declare)


def _by_name(references: Sequence[Function], inputs: Callable[[], Slots]) -> Reference:
    def reference(xp: Any, slots: Sequence[Any], **params: Any) -> list[Any]:
        values = inputs().by_name(slots, 0)
        return [_call(function, xp, values, params) for function in references]

    return reference


def _call(function: Function, xp: Any, slots: Mapping[str, Any], params: Mapping[str, Any]) -> Any:
    """A reference's value, or None if a slot that it needs was not read."""
    names = inspect.getfullargspec(function).args[1:]
    if any(slots[name] is None for name in names if name in slots):
        return None
    return function(xp, *({**slots, **params}[name] for name in names))


def number_from_inputs(inputs: SlotSpecs, outputs: SlotSpecs, **_: Any) -> list[TensorSpec]:
    """As `forward_from_inputs`, for a command that has no meaning for bools alone."""
    specs = forward_from_inputs(inputs, outputs)
    if specs[0].dtype == "bool":
        raise DTypeError(f"{inputs.label(0)} is bool; cast it, or use a logical command")
    return specs

"""Calls of element-wise commands on scalars, as derivative rules make them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..registry.command import Command
from ..registry.dtypes import HALVES
from ..registry.parameters import bind_params
from .casts import cast
from .primitives import Scalar


def apply(
    command: Command, inputs: Sequence[Any], _outputs: object, params: Mapping[str, Any]
) -> list[Scalar]:
    """The hook for a call with a scalar among its inputs: the command's formula."""
    assert command.formula
    scalars = [operand for operand in inputs if isinstance(operand, Scalar)]
    model = next((scalar for scalar in scalars if scalar.dtype != "bool"), scalars[0])
    operands = [_beside(model, operand) for operand in inputs]
    return [command.formula(*operands, **bind_params(command.params, params))]


def _beside(model: Scalar, operand: Any) -> Scalar:
    """An operand in the working type. A parameter is first rounded as a Python number would be."""
    if not isinstance(operand, Scalar):
        return model.like(operand)
    if operand.dtype == "bool":
        return operand
    if operand.given.dtype == "float64" and model.given.dtype in (*HALVES, "float32"):
        operand = cast(operand, model.given.dtype)
    return cast(operand, model.dtype)


def function(command: Command) -> Callable[..., Scalar]:
    """A command's function on scalars alone. The build uses it, as nothing is compiled yet."""
    return lambda *inputs, **params: apply(command, inputs, None, params)[0]

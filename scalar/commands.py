"""Calls of element-wise commands on scalars, as derivative rules make them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..registry.command import Command
from ..registry.dtypes import HALVES
from ..registry.parameters import bind_params
from .casts import cast
from .primitives import Parameter, Scalar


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
    """An operand in the working type. A number is first rounded to the type of the tensor."""
    if isinstance(operand, Scalar) and not isinstance(operand, Parameter):
        return operand
    if not isinstance(operand, Parameter):
        if model.given.dtype not in HALVES or not operand:
            return model.like(operand)
        operand = Parameter(model.builder, model.builder.constant(float(operand), "float64"))
    return cast(cast(operand, model.given.dtype) if model.given.is_float else operand, model.dtype)


def function(command: Command) -> Callable[..., Scalar]:
    """A command's function on scalars alone. The build uses it, as nothing is compiled yet."""
    return lambda *inputs, **params: apply(command, inputs, None, params)[0]

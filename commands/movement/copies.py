"""Copies and constants."""

from typing import TYPE_CHECKING, Any

from ...graph.derivatives import register_derivative
from ...registry.catalog import ops
from ...registry.declare import register_command
from ...registry.dtypes import DTYPES, dtype_name
from ...registry.errors import ShapeError
from ...registry.flags import Flags
from ...registry.inference import SlotSpecs
from ...registry.parameters import Param
from ...registry.rules import Rule, needs
from ...registry.specs import Shape, TensorSpec, as_shape
from ..examples import Drawn, any_shape
from .common import as_value, check_value, movement, on_cpu

if TYPE_CHECKING:
    from random import Random

_COPY: dict[str, Any] = {
    "inputs": "x",
    "flags": Flags.INPLACE,
    "elementwise": True,
    "reference": lambda xp, s: [s[0]],
}


@on_cpu
@movement(**_COPY, moves=True, onnx="Identity")
def data_transfer_forward() -> None:
    """y = a copy of x."""


register_derivative(data_transfer_forward, lambda g: ops.data_transfer(g))


@on_cpu
@movement(**_COPY)
def stop_gradient_forward() -> None:
    """y = x, held constant: no gradient passes through."""


@on_cpu
@register_command(inputs="g x y", outputs="dx", reads="", dtypes=DTYPES, elementwise=True)
def stop_gradient_backward() -> Rule:
    """dx = 0."""
    return needs("g", gives="dx")


def _filled_spec(
    inputs: SlotSpecs, outputs: SlotSpecs, value: Any, shape: Shape | None, dtype: str | None
) -> list[TensorSpec]:
    model = inputs[0] or outputs[0]
    if model:
        shape, dtype = model.shape if shape is None else shape, dtype or model.dtype
    if shape is None:
        raise ShapeError("nothing fixes the result's shape: give like, shape= or an output")
    dtype = dtype or {bool: "bool", float: "float64"}.get(type(value), "int64")
    check_value(value, dtype)
    return [TensorSpec(shape, dtype)]


def _fill_example(random: "Random") -> Drawn:
    shape, dtype, value = any_shape(random), random.choice(DTYPES), random.randint(0, 1)
    return [TensorSpec(any_shape(random), random.choice(DTYPES))], {
        "value": value,
        "shape": shape,
        "dtype": random.choice([dtype, None]),
    }


@on_cpu
@movement(
    inputs="like?",
    aliases=("set", "full_like"),
    params={
        "value": Param(as_value, 0),
        "shape": Param(as_shape, None),
        "dtype": Param(dtype_name, None),
    },
    reads="",
    tensor_auto=_filled_spec,
    reference=lambda xp, s, value, shape, dtype: [
        xp.full(getattr(s[0], "shape", ()) if shape is None else shape, value)
    ],
    ulp=0.5,
    example=_fill_example,
)
def fill_forward() -> None:
    """y = `value` everywhere. `shape` and `dtype` default to those of like, or else of the output.

    The values of like are not read.
    """

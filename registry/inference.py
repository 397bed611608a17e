"""The tensor-auto functions that most commands share.

A tensor-auto function is `(inputs, outputs, **params) -> specs`. `inputs` and `outputs` have an
entry for each slot: a spec, or None where the slot is absent or no tensor was given for it. It
returns a spec for each output slot. The record drops those that are not wanted, carries the format
tag over, and holds given outputs against the rest.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .dtypes import FLOATS
from .errors import DTypeError, ShapeError
from .shapes import broadcast_shapes, may_stretch
from .slots import Slots
from .specs import Shape, TensorSpec, promote


class SlotSpecs(tuple[TensorSpec | None, ...]):
    """A spec or None for each slot, and the slots' names for messages."""

    side: str
    slots: Slots
    arity: int

    @classmethod
    def of(
        cls, specs: Iterable[TensorSpec | None], side: str, slots: Slots, arity: int
    ) -> "SlotSpecs":
        """Label `specs` as a command's inputs or outputs."""
        labelled = cls(specs)
        labelled.side, labelled.slots, labelled.arity = side, slots, arity
        return labelled

    def label(self, index: int) -> str:
        """A slot as messages name it, such as "input b"."""
        return f"{self.side} {self.slots.names(self.arity)[index]}"

    def required(self, index: int) -> TensorSpec:
        """The spec in a slot that the call cannot do without."""
        spec = self[index]
        if spec is None:
            raise ShapeError(f"{self.label(index)} is absent, and its shape is needed")
        return spec


TensorAuto = Callable[..., Sequence[TensorSpec | None]]


def common_shape(*sides: SlotSpecs) -> Shape:
    """The shape that all present slots broadcast to."""
    shape: Shape | None = None
    for side in sides:
        for index, spec in enumerate(side):
            if spec is None:
                continue
            wider = spec.shape if shape is None else broadcast_shapes(shape, spec.shape)
            if wider is None:
                raise ShapeError(
                    f"{side.label(index)} has shape {spec.shape}, which does not broadcast "
                    f"with {shape}, the shape of the slots before it"
                )
            shape = wider
    if shape is None:
        raise ShapeError("no tensor fixes the result's shape: give an input or an output")
    return shape


def forward_from_inputs(inputs: SlotSpecs, outputs: SlotSpecs, **_: Any) -> list[TensorSpec]:
    """Every output has the inputs' broadcast shape and promoted type."""
    source = inputs if any(inputs) else outputs
    return [TensorSpec(common_shape(source), promote(source))] * len(outputs)


def float_from_inputs(inputs: SlotSpecs, outputs: SlotSpecs, **_: Any) -> list[TensorSpec]:
    """As `forward_from_inputs`, but integers alone give float64."""
    return [
        spec if spec.dtype in FLOATS else TensorSpec(spec.shape, "float64")
        for spec in forward_from_inputs(inputs, outputs)
    ]


def backward_from_inputs(inputs: SlotSpecs, outputs: SlotSpecs, **_: Any) -> list[TensorSpec]:
    """Each gradient is like the tensor given for it, else its forward input, else `g`."""
    like_g = inputs[0].shape if inputs[0] else common_shape(inputs, outputs)
    return gradient_specs(inputs, outputs, like_g)


def backward_from_gradient(inputs: SlotSpecs, outputs: SlotSpecs, **_: Any) -> list[TensorSpec]:
    """As `backward_from_inputs`, for a command whose slots all broadcast together."""
    full = common_shape(inputs) if inputs[0] else common_shape(inputs, outputs)
    for index, given in enumerate(outputs):
        if given and not may_stretch(given.shape, full):
            raise ShapeError(
                f"{outputs.label(index)} has shape {given.shape}, "
                f"and a gradient of shape {full} cannot be summed to that"
            )
    return backward_from_inputs(inputs, outputs)


ALIKE_FOR_ANY_SHAPE = frozenset(
    {forward_from_inputs, float_from_inputs, backward_from_inputs, backward_from_gradient}
)
"""These decide the same at any sizes, given which axes are 1 and that the rest agree."""


def gradient_specs(inputs: SlotSpecs, outputs: SlotSpecs, fallback: Shape) -> list[TensorSpec]:
    """The specs of a backward command's outputs. `fallback` serves where no slot gives a shape."""
    first_forward_input = (len(inputs) - len(outputs)) // 2
    default_dtype = _gradient_dtype(inputs, outputs)
    specs = []
    for index, given in enumerate(outputs):
        if given and given.dtype not in FLOATS:
            raise DTypeError(f"{outputs.label(index)} is {given.dtype}; gradients are for floats")
        like = given or inputs[first_forward_input + index]
        if like and _is_float_tensor(like):
            specs.append(like)
        else:
            specs.append(TensorSpec(like.shape if like else fallback, default_dtype))
    return specs


def _is_float_tensor(spec: TensorSpec) -> bool:
    return spec.dtype in FLOATS and not spec.weak


def _gradient_dtype(inputs: SlotSpecs, outputs: SlotSpecs) -> str:
    if inputs[0] and _is_float_tensor(inputs[0]):
        return inputs[0].dtype
    for side in (inputs, (*inputs, *outputs)):
        floats = [spec for spec in side if spec and spec.dtype in FLOATS]
        if floats:
            return promote(floats)
    index, spec = next((i, spec) for i, spec in enumerate((*inputs, *outputs)) if spec)
    label = inputs.label(index) if index < len(inputs) else outputs.label(index - len(inputs))
    raise DTypeError(f"{label} is {spec.dtype} and no slot is a float; gradients are for floats")

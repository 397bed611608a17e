"""Tensor-auto for the backward of a command whose result has another shape than its inputs."""

from collections.abc import Callable
from typing import Any

import attrs

from ..registry.command import Command
from ..registry.errors import ShapeError
from ..registry.inference import SlotSpecs, TensorAuto, gradient_specs
from ..registry.shapes import may_equal
from ..registry.specs import Shape, TensorSpec


def gradients_of(
    forward: Command,
    inverse: Callable[..., Shape] | None = None,
    fits: Callable[[Shape, Shape], bool] = may_equal,
) -> TensorAuto:
    """Each gradient is like its forward input, and `g` is held against the forward result.

    Args:
        forward: A command whose first output alone has a gradient.
        inverse: `(g's shape, **params) -> x's shape`, for calls where no slot gives that.
        fits: Whether the shape of `g` serves for that of the result.
    """

    def infer(inputs: SlotSpecs, outputs: SlotSpecs, **params: Any) -> list[TensorSpec]:
        g, first = inputs.required(0), forward.outputs.count()
        specs = gradient_specs(inputs, outputs, inverse(g.shape, **params) if inverse else ())
        for index, given in enumerate(outputs):
            if operand := inputs[first + index]:
                specs[index] = attrs.evolve(specs[index], shape=operand.shape)
            elif not (given or inverse):
                raise ShapeError(
                    f"{inputs.label(first + index)} is absent and {outputs.label(index)} is not "
                    "given, so nothing fixes the gradient's shape"
                )
        operands = [inputs[first + index] or spec for index, spec in enumerate(specs)]
        result, *_ = forward.infer(
            SlotSpecs.of(operands, "input", forward.inputs, inputs.arity),
            SlotSpecs.of([None] * first, "output", forward.outputs, inputs.arity),
            **params,
        )
        for slot, matches in ((0, fits), (len(inputs) - first, may_equal)):
            if result and (spec := inputs[slot]) and not matches(spec.shape, result.shape):
                raise ShapeError(
                    f"{inputs.label(slot)} has shape {spec.shape}, "
                    f"but the result of {forward.stem} has {result.shape}"
                )
        return specs

    return infer

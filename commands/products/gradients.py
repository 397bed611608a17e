"""What the gradients of products share."""

from collections.abc import Sequence
from typing import Any

from ...registry.catalog import ops
from ...registry.errors import ShapeError
from ...registry.inference import SlotSpecs, gradient_specs
from ...registry.shapes import may_equal
from ...registry.specs import Shape, TensorSpec, promote, spec_of


def gradient_specs_for(
    inputs: SlotSpecs, outputs: SlotSpecs, shapes: Sequence[Shape]
) -> list[TensorSpec]:
    """Gradients of these shapes, in the usual types."""
    for slot, (given, shape) in enumerate(zip(outputs, shapes, strict=True)):
        if given and not may_equal(given.shape, shape):
            raise ShapeError(
                f"{outputs.label(slot)} has shape {given.shape}, but the gradient has {shape}"
            )
    usual = gradient_specs(inputs, outputs, ())
    return [TensorSpec(shape, spec.dtype) for shape, spec in zip(shapes, usual, strict=True)]


def wide_enough(g: Any, factor: Any, gradient: TensorSpec) -> Any:
    """g in a type whose product with `factor` loses none of the digits that `gradient` holds."""
    specs = [spec_of(g), spec_of(factor)]
    dtype = promote([*specs, gradient])
    return g if dtype == promote(specs) else ops.cast(g, dtype=dtype)

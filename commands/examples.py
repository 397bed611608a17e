"""Small random shapes, for the `example` of a declaration."""

from typing import TYPE_CHECKING, Any

from ..registry.specs import Shape, TensorSpec

if TYPE_CHECKING:
    from random import Random

Drawn = tuple[list[TensorSpec | None], dict[str, Any]]
"""The input specs and the parameters of an example."""


def any_shape(random: "Random", min_rank: int = 0, min_size: int = 0) -> Shape:
    """A shape of up to three more dimensions than `min_rank`."""
    return tuple(random.randint(min_size, 4) for _ in range(min_rank + random.randint(0, 3)))


def shape_within(random: "Random", full: Shape) -> Shape:
    """A shape that broadcasts to `full`."""
    kept = full[random.choice([0, random.randint(0, len(full))]) :]
    return tuple(random.choice([size, size, 1]) for size in kept)

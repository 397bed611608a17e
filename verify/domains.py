"""Keeping values in the ranges that a declaration gives its inputs."""

import math

import numpy as np

from ..registry.command import Command
from ..registry.masks import bits
from ..runtime.tensors import Array

Limits = tuple[float, float]


def domains(command: Command, arity: int) -> dict[int, Limits]:
    """The domain of each input that has one, by slot."""
    return {
        slot: limits
        for names, limits in command.domain.items()
        for slot in bits(command.inputs.mask(names, arity))
    }


def within(values: Array, limits: Limits) -> Array:
    """Where values lie in a domain."""
    with np.errstate(invalid="ignore"):
        wide = values.astype(np.float64)
    return (wide >= limits[0]) & (wide <= limits[1])


def fold(values: Array, limits: Limits) -> Array:
    """Values moved into a domain: by a change of sign if that does it, else by wrapping."""
    low, high = limits
    with np.errstate(all="ignore"):
        wide = values.astype(np.float64)
        wrapped = low + abs(wide) % (high - low) if math.isfinite(low) else high - abs(wide)
        # Rounding can push a wrapped value out again, and NaN has no place to wrap to.
        far = 2 * max(abs(limit) for limit in (*limits, 1) if math.isfinite(limit))
        for other in (-wide, wrapped, np.clip([-far, far], low, high).mean()):
            values = np.where(within(values, limits), values, other.astype(values.dtype))
    return values

"""How a program runs on inputs of certain shapes, for people and tools to read."""

from collections.abc import Mapping

import attrs

from ..registry.specs import TensorSpec
from .nodes import Value


@attrs.frozen
class Stage:
    """One sweep over memory, or one call of a kernel that does not fuse."""

    kind: str
    """"fused" (element-wise), "sum" (element-wise, then summed) or "kernel"."""
    nodes: tuple[int, ...]
    """Positions in the definition's nodes. A node may have a part in several stages, or in none."""
    shape: tuple[int, ...] | None
    """The shape that it sweeps; None for a kernel."""
    reads: tuple[Value, ...]
    writes: tuple[Value, ...]
    """A copy that keeps an output apart from other tensors has a value of its own."""
    allocated_bytes: int
    """Of what it writes, all that does not take the place of something that it reads."""
    live_bytes: int
    """All the tensors that the call holds while this stage runs, but for inputs and constants."""


@attrs.frozen
class ProgramPlan:
    """The stages of a program in their order, and the memory that they need."""

    stages: tuple[Stage, ...]
    specs: Mapping[Value, TensorSpec]
    """The spec of every value, with sizes in place of names."""
    outputs: Mapping[str, Value]
    output_bytes: int
    peak_bytes: int
    """The greatest `live_bytes`. Each thread adds a few cache-sized blocks."""

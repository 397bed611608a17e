"""Compiled programs, shared by all traces that compute the same."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import attrs
import numpy as np

from ...registry.cache import BoundedCache
from ...registry.catalog import change_listeners
from ..compiling import compile_computation
from ..constants import exact_key
from ..machine import Executable
from ..nodes import Computation, Value
from .reach import watch
from .watching import Watch

_MOST_COMPILED_NODES = 100_000
_NODES_PER_PROGRAM = 50
"""What a program weighs in the cache besides its nodes. A kilobyte of constants weighs one."""


class _Compiled(NamedTuple):
    executable: Executable
    fixed: dict[Value, Hashable]
    """The scalar constants that it was compiled with. It takes the others as further inputs."""
    computation: Computation
    """It keeps alive the arrays whose identities are in the key."""
    bodies: Watch
    """What the users' definitions that are still nodes closed over, when they were compiled."""


_programs: BoundedCache[Hashable, _Compiled] = BoundedCache(_MOST_COMPILED_NODES)
change_listeners.append(_programs.clear)


def shared_executable(computation: Computation) -> tuple[Executable, list[Any]]:
    """An executable, which equal computations share, and the scalars that follow its inputs.

    A scalar constant that has differed between two of them becomes an input, so that a changing
    closed-over number compiles twice at most.
    """
    if not computation.outputs:
        return Executable([], 0, [], []), []
    constants = computation.constants
    scalars: dict[Value, Hashable] = {
        value: exact_key(c.tobytes() if isinstance(c, np.ndarray) else c)
        for value, c in constants.items()
        if isinstance(c, int | float) or (isinstance(c, np.ndarray) and not c.ndim)
    }
    key = (
        tuple([(value, computation.specs[value]) for value in computation.inputs.values()]),
        tuple(
            [(v, computation.specs[v], v in scalars or _identity(c)) for v, c in constants.items()]
        ),
        tuple([_node_key(*node) for node in computation.nodes]),
        tuple(computation.outputs.values()),
    )
    known = _programs.get(key)
    if known is not None and not known.bodies.unchanged():
        known = None
    if known is None or not known.fixed.items() <= scalars.items():
        fixed = dict(scalars.items() & (known.fixed if known else scalars).items())
        varying = {f"scalar {value}": value for value in scalars if value not in fixed}
        general = attrs.evolve(
            computation,
            inputs={**computation.inputs, **varying},
            constants={v: c for v, c in constants.items() if v in fixed or v not in scalars},
        )
        size = sum(getattr(constant, "nbytes", 0) for constant in constants.values())
        executable = compile_computation(general)
        bodies = watch(*{node.command for node in computation.nodes if node.command.body})
        known = _programs.keep(
            key,
            _Compiled(executable, fixed, computation, bodies),
            _NODES_PER_PROGRAM + len(computation.nodes) + size // 1024,
        )
    return known.executable, [constants[value] for value in scalars if value not in known.fixed]


def _identity(constant: Any) -> Hashable:
    if not isinstance(constant, np.ndarray):
        return constant  # type: ignore[no-any-return]
    return constant.tobytes() if constant.nbytes <= 1024 else id(constant)


def _node_key(operation: Any, inputs: tuple[Value, ...], outputs: tuple[Value, ...]) -> Hashable:
    return operation.command, exact_key(tuple(operation.params.values())), inputs, outputs

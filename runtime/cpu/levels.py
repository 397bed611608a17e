"""Which build of the loops runs, and on how many threads."""

import os
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple

from ...registry.errors import ArgumentError
from ...registry.importing import import_module
from .features import best_level

LEVELS = ("baseline", "v3", "v4")


def supported_levels() -> tuple[str, ...]:
    """The CPU levels that were built and that this machine can run, the lowest first."""
    runnable = LEVELS[: LEVELS.index(best_level()) + 1]
    return tuple(level for level in runnable if find_spec(f"nnc.runtime.cpu.move_loops_{level}"))


def _chosen_level() -> str:
    cap = os.environ.get("NNC_CPU_LEVEL", "").strip().lower() or LEVELS[-1]
    if cap not in LEVELS:
        raise ArgumentError(f"NNC_CPU_LEVEL is {cap!r}, but must be one of {', '.join(LEVELS)}")
    return supported_levels()[: LEVELS.index(cap) + 1][-1]


@cache
def _build(module: str, level: str) -> ModuleType:
    return import_module(f"{module}_{level}")


class Target(NamedTuple):
    """Where a kernel runs."""

    level: str
    threaded: bool
    compiles: bool = False
    """Whether passes are compiled with LLVM from their first call."""

    def load(self, module: str) -> ModuleType:
        """This level's build of a `*_loops.pyx` module."""
        return _build(module, self.level)


CPU = Target(_chosen_level(), threaded=True)
CPU_REF = Target("baseline", threaded=False)
LLVM = CPU._replace(compiles=True)

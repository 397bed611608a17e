"""The public names. The package `nnc` itself, which the build writes, re-exports them.

Names that need NumPy load on first use, so that validation stays quick to start.
"""

import sys
from typing import TYPE_CHECKING, Any

from .. import commands as commands
from ..registry import pickling as _pickling  # noqa: F401  (it teaches records to pickle)
from ..registry.backends import Backend as Backend
from ..registry.catalog import Registry as Registry
from ..registry.catalog import get_command as get_command
from ..registry.catalog import list_commands as list_commands
from ..registry.command import Command as Command
from ..registry.declare import register_backend as register_backend
from ..registry.declare import register_command as register_command
from ..registry.dtypes import DTYPES as DTYPES
from ..registry.dtypes import FLOATS as FLOATS
from ..registry.dtypes import INTEGERS as INTEGERS
from ..registry.dtypes import NUMBERS as NUMBERS
from ..registry.errors import *  # noqa: F403
from ..registry.errors import UnknownCommandError
from ..registry.flags import Flags as Flags
from ..registry.importing import import_module
from ..registry.inference import backward_from_gradient as backward_from_gradient
from ..registry.inference import backward_from_inputs as backward_from_inputs
from ..registry.inference import float_from_inputs as float_from_inputs
from ..registry.inference import forward_from_inputs as forward_from_inputs
from ..registry.parameters import Param as Param
from ..registry.rules import Rule as Rule
from ..registry.rules import needs as needs
from ..registry.specs import TensorSpec as TensorSpec
from ..registry.verdict import Verdict as Verdict
from ..registry.verdict import validate as validate
from . import wiring as wiring

__version__ = "0.2.0.dev0"

_LAZY_NAMES = {
    "Plan": "nnc.registry.planner",
    "plan_backward": "nnc.registry.planner",
    "execute": "nnc.runtime.dispatch",
    "define": "nnc.graph.define",
    "register_derivative": "nnc.graph.derivatives",
    "function": "nnc.runtime.dispatch",
    "info": "nnc.runtime.settings",
    "empty_cache": "nnc.runtime.cpu.buffers",
    "set_threads": "nnc.runtime.cpu.threads",
    "Graph": "nnc.graph.graph",
    "Symbol": "nnc.graph.symbols",
    "Program": "nnc.graph.program",
    "jit": "nnc.graph.tracing.jit",
    "grad": "nnc.graph.tracing.transforms",
    "value_and_grad": "nnc.graph.tracing.transforms",
    "vjp": "nnc.graph.tracing.transforms",
    "jvp": "nnc.graph.tracing.transforms",
    "load": "nnc.interop.files",
    "to_torch": "nnc.interop.torch",
}

if TYPE_CHECKING:
    from ..graph.define import define as define
    from ..graph.derivatives import register_derivative as register_derivative
    from ..graph.graph import Graph as Graph
    from ..graph.program import Program as Program
    from ..graph.symbols import Symbol as Symbol
    from ..graph.tracing.jit import jit as jit
    from ..graph.tracing.transforms import grad as grad
    from ..graph.tracing.transforms import jvp as jvp
    from ..graph.tracing.transforms import value_and_grad as value_and_grad
    from ..graph.tracing.transforms import vjp as vjp
    from ..interop.files import load as load
    from ..interop.torch import to_torch as to_torch
    from ..registry.planner import Plan as Plan
    from ..registry.planner import plan_backward as plan_backward
    from ..runtime.cpu.buffers import empty_cache as empty_cache
    from ..runtime.cpu.threads import set_threads as set_threads
    from ..runtime.dispatch import execute as execute
    from ..runtime.dispatch import function as function
    from ..runtime.settings import info as info
else:

    def __getattr__(name: str) -> Any:
        if name in _LAZY_NAMES:
            value = getattr(import_module(_LAZY_NAMES[name]), name)
        elif name in ("graph", "runtime", "verify"):
            value = import_module(f"nnc.{name}")
        else:
            value = _function_named(name)
        # Stored in `nnc` itself, a name is found the next time without calling this.
        setattr(sys.modules["nnc"], name, value)
        return value


def _function_named(name: str) -> Any:
    missing = f"module 'nnc' has no attribute {name!r}"
    if name.startswith("_"):
        raise AttributeError(missing)
    try:
        command = get_command(name)
    except UnknownCommandError as error:
        raise AttributeError(f"{missing}: {error}") from None
    if command.is_backward or name not in (command.stem, *command.aliases):
        raise AttributeError(f"{missing}: run it with nnc.execute({command.name!r}, ...)")
    return import_module("nnc.runtime.dispatch").function(name)


def __dir__() -> list[str]:
    functions = (command.stem for command in list_commands() if not command.is_backward)
    return sorted({*vars(sys.modules["nnc"]), *_LAZY_NAMES, *functions})

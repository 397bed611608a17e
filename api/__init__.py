"""nnc: a registry of tensor commands for people who build computation graphs.

Names that need NumPy load on first use, so that validation stays quick to start.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nnc import commands as commands
from nnc.registry.backends import Backend as Backend
from nnc.registry.catalog import Registry as Registry
from nnc.registry.catalog import get_command as get_command
from nnc.registry.catalog import list_commands as list_commands
from nnc.registry.command import Command as Command
from nnc.registry.declare import register_backend as register_backend
from nnc.registry.declare import register_command as register_command
from nnc.registry.dtypes import DTYPES as DTYPES
from nnc.registry.dtypes import FLOATS as FLOATS
from nnc.registry.dtypes import INTEGERS as INTEGERS
from nnc.registry.errors import *  # noqa: F403
from nnc.registry.errors import UnknownCommandError
from nnc.registry.flags import Flags as Flags
from nnc.registry.hooks import OPERAND_HOOKS as _OPERAND_HOOKS
from nnc.registry.inference import backward_from_gradient as backward_from_gradient
from nnc.registry.inference import backward_from_inputs as backward_from_inputs
from nnc.registry.inference import float_from_inputs as float_from_inputs
from nnc.registry.inference import forward_from_inputs as forward_from_inputs
from nnc.registry.parameters import Param as Param
from nnc.registry.planner import Plan as Plan
from nnc.registry.planner import plan_backward as plan_backward
from nnc.registry.rules import Rule as Rule
from nnc.registry.rules import needs as needs
from nnc.registry.specs import TensorSpec as TensorSpec
from nnc.registry.verdict import Verdict as Verdict
from nnc.registry.verdict import validate as validate

__version__ = "0.1.0"

_OPERAND_HOOKS["__nnc_symbol__"] = "nnc.graph.symbols:apply"
_OPERAND_HOOKS["__dask_graph__"] = "nnc.graph.lazy:apply"

_LAZY_NAMES = {
    "execute": "nnc.runtime.dispatch",
    "function": "nnc.runtime.dispatch",
    "info": "nnc.runtime.settings",
    "empty_cache": "nnc.runtime.buffers",
    "set_threads": "nnc.runtime.threads",
    "Graph": "nnc.graph.builder",
    "Symbol": "nnc.graph.symbols",
    "Program": "nnc.graph.program",
    "load": "nnc.graph.files",
}

if TYPE_CHECKING:
    from nnc.functions import *  # noqa: F403
    from nnc.graph.builder import Graph as Graph
    from nnc.graph.files import load as load
    from nnc.graph.program import Program as Program
    from nnc.graph.symbols import Symbol as Symbol
    from nnc.runtime.buffers import empty_cache as empty_cache
    from nnc.runtime.dispatch import execute as execute
    from nnc.runtime.dispatch import function as function
    from nnc.runtime.settings import info as info
    from nnc.runtime.threads import set_threads as set_threads
else:

    def __getattr__(name: str) -> Any:
        if name in _LAZY_NAMES:
            value = getattr(import_module(_LAZY_NAMES[name]), name)
        elif name in ("graph", "runtime", "verify"):
            value = import_module(f"nnc.{name}")
        else:
            value = _function_named(name)
        globals()[name] = value
        return value


def _function_named(name: str) -> Any:
    missing = f"module 'nnc' has no attribute {name!r}"
    if name.startswith("_"):
        raise AttributeError(missing)
    try:
        command = get_command(name)
    except UnknownCommandError as error:
        raise AttributeError(f"{missing}: {error}") from None
    if command.is_backward or name != command.stem:
        raise AttributeError(f"{missing}: run it with nnc.execute({command.name!r}, ...)")
    return import_module("nnc.runtime.dispatch").function(name)


def __dir__() -> list[str]:
    functions = (command.stem for command in list_commands() if not command.is_backward)
    return sorted({*globals(), *_LAZY_NAMES, *functions})

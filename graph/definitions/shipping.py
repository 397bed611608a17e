"""Pickles a definition by value, where another process could not import it by name.

That serves a script's `__main__`, a notebook's cells and a function's locals. It needs cloudpickle,
which Dask brings with it.
"""

import os
import pickle
import sys
import threading
from functools import lru_cache
from importlib.util import find_spec
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from ...registry.backends import BODY_KERNEL, UNFUSED_BODY_KERNEL
from ...registry.catalog import DEFAULT, Registry
from ...registry.command import Command
from ..define import define
from ..derivatives import derivative_of, register_derivative
from .definition import Definition, TracedGradients

_tokens: WeakKeyDictionary[Command, bytes] = WeakKeyDictionary()
_originals: WeakValueDictionary[tuple[int, bytes], Command] = WeakValueDictionary()
"""What this process has pickled, so that here it comes back as the very record."""


class _ThisThread(threading.local):
    pickling: frozenset[Command] = frozenset()


_this_thread = _ThisThread()


def reduce_by_value(command: Command) -> tuple[Any, ...] | None:
    """What `__reduce__` would return, or None if the command has to pickle by name."""
    forward = _forward_of(command) if command.is_backward else command
    if forward is None or forward in _this_thread.pickling or not _can_travel(forward):
        return None
    if forward is not command:
        return attrgetter("backward"), (forward,)
    import cloudpickle  # type: ignore[import-untyped]

    assert isinstance(command.body, Definition)
    derivative = derivative_of(command.backward)
    recipe = command.body.function, command.body.options, derivative and derivative.declared
    outer = _this_thread.pickling
    _this_thread.pickling |= {command}
    try:
        payload = cloudpickle.dumps(recipe)
    finally:
        _this_thread.pickling = outer
    token = os.getpid(), _tokens.setdefault(command, os.urandom(16))
    _originals[token] = command
    return _restore, (token, payload)


def _forward_of(backward: Command) -> Command | None:
    derivative = derivative_of(backward)
    forward = derivative.forward if derivative else backward.forward
    return forward if forward and forward.backward is backward else None


def _can_travel(command: Command) -> bool:
    """Whether a command is no more than `define` and rules made, and needs to go by value."""
    if not isinstance(command.body, Definition) or _is_importable(command):
        return False
    backward = command.backward
    derived = not backward or isinstance(backward.body, TracedGradients) or derivative_of(backward)
    sources = [backend.source for each in (command, backward) if each for backend in each.backends]
    by_body = all(source in (BODY_KERNEL, UNFUSED_BODY_KERNEL) for source in sources)
    return bool(derived and by_body and find_spec("cloudpickle"))


def _is_importable(command: Command) -> bool:
    module, attribute = command.declared_as
    loaded = sys.modules.get(module)
    if module in ("__main__", "__mp_main__") or getattr(loaded, "__spec__", None) is None:
        return False
    current = command.registry is not DEFAULT or DEFAULT.declared(command.name) is command
    return current and getattr(loaded, attribute, None) is command


def _restore(token: tuple[int, bytes], payload: bytes) -> Command:
    original = _originals.get(token) if token[0] == os.getpid() else None
    return original or _rebuild(payload)


@lru_cache(maxsize=256)
def _rebuild(payload: bytes) -> Command:
    """In a registry of its own, where it can neither hide nor replace another command."""
    function, options, derivative = pickle.loads(payload)
    command: Command = define(function, registry=Registry(), **options)
    if derivative:
        rules, fields = derivative
        register_derivative(command, rules, **fields)
    return command

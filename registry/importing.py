"""Imports on first use, which a fork waits for.

A child has only the thread that forked. If another was importing a module, the child would wait
for that module's lock for ever.
"""

import importlib
import os
import time
from _thread import RLock, get_ident
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

_LONGEST_WAIT_SECONDS = 10
"""An import may itself be waiting for the thread that forks."""

_importers: set[int] = set()
_gate = RLock()
"""Held during a fork, so that no thread starts to import."""


@contextmanager
def importing() -> Iterator[None]:
    """Marks a block that may import modules."""
    thread = get_ident()
    if thread in _importers:
        yield
        return
    try:
        with _gate:
            _importers.add(thread)
        yield
    finally:
        _importers.discard(thread)


def import_module(name: str) -> ModuleType:
    """As `importlib.import_module`."""
    with importing():
        return importlib.import_module(name)


def resolve_name(name: str) -> Any:
    """What `"module:attribute"` names, as `pkgutil.resolve_name` finds it."""
    with importing():
        import pkgutil  # slow to import, and validation never needs it

        return pkgutil.resolve_name(name)


def _before_fork() -> None:
    _gate.acquire()
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while _importers - {get_ident()} and time.monotonic() < deadline:
        time.sleep(0.001)


def _in_child() -> None:
    _importers.intersection_update({get_ident()})
    _gate.release()


os.register_at_fork(before=_before_fork, after_in_parent=_gate.release, after_in_child=_in_child)

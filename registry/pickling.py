"""Records pickle by name, and never come back as a later declaration of that name."""

import copyreg
import os
import sys
from typing import Any
from weakref import WeakKeyDictionary

from .catalog import BUILTIN, DEFAULT, builtin
from .command import Command
from .errors import ArgumentError
from .hooks import hook
from .importing import import_module

_START = os.urandom(8)
_tokens: WeakKeyDictionary[Command, bytes] = WeakKeyDictionary()
"""Tells apart the records of one name that this process has pickled."""


def _process() -> bytes:
    return _START + os.getpid().to_bytes(8)


def _reduce(command: Command) -> tuple[Any, ...]:
    if command.registry is BUILTIN:
        return builtin, (command.name,)
    if command.body and (by_value := hook("pickle a definition")(command)):
        return tuple(by_value)
    module, attribute = command.declared_as
    name = command.name if command.registry is DEFAULT else None
    if _declared(module, attribute, name) is not command:
        cause = "it has been declared again since"
        if name is None:
            cause = "a command of your own Registry must be declared at the top level of a module"
        raise ArgumentError(f"{command.name} cannot be pickled: {cause}")
    token = _process() + _tokens.setdefault(command, os.urandom(8))
    return _restore, (module, attribute, name, token)


def _declared(module: str, attribute: str, name: str | None) -> Any:
    return DEFAULT.declared(name) if name else getattr(sys.modules.get(module), attribute, None)


def _restore(module: str, attribute: str, name: str | None, token: bytes) -> Any:
    import_module(module)
    command = _declared(module, attribute, name)
    if command is None:
        raise ArgumentError(
            f"{name or attribute} cannot be unpickled: importing {module} does not declare it. "
            "Declare it at the top level of a module that this process can import, "
            'and not under `if __name__ == "__main__"`'
        )
    if token.startswith(_process()) and token != _process() + _tokens.get(command, b""):
        raise ArgumentError(f"{command.name} has been declared again since it was pickled")
    return command


copyreg.pickle(Command, _reduce)

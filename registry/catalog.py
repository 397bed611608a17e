"""Commands and their backends, by name: a user's own first, then the built-in ones."""

import warnings
from _thread import RLock
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from .backends import Backend
from .command import Command
from .declaration import Declaration
from .errors import ArgumentError, RegistrationError, UnknownCommandError
from .importing import import_module, importing
from .names import canonical_name, split_name, suggestion

ENTRY_POINT_GROUP = "nnc.commands"

FIRST_COMMANDS = frozenset(
    {"ewsum", "ewprod", "ewdiv", "ewexp", "ewlog", "ewsub", "ewneg", "ewsqrt", "size", "noop"}
    | {"scatter_update", "scatter_add", "scatter_sub", "scatter_mul", "scatter_div"}
    | {"reduce_sum", "broadcast_to", "svd"}
)
"""The commands of version 0.1. Any other name may have been a plug-in's before it was built in."""

change_listeners: list[Callable[[], None]] = []
"""Called when a name or a command may run another kernel, so that cached decisions are dropped."""

_deriving = RLock()
"""Only taken while `importing`, so a fork waits until it is free."""


class Registry:
    """A set of commands. `Registry()` is an empty one, to pass to `register_command` in tests."""

    def __init__(self) -> None:
        self._commands: dict[str, Command] = {}
        self._aliases: dict[str, str] = {}
        self._deferred: dict[str, Callable[[], object]] = {}
        self._replaced: WeakKeyDictionary[Command, Command | None] = WeakKeyDictionary()
        """The backward command that was derived for each record that has since been replaced."""

    def add(self, command: Command, replace: bool = False) -> None:
        """Store a record. One that replaces another starts with no backends."""
        taken = self._commands.get(command.name)
        if taken and not (replace or command.origin.repeats(taken.origin)):
            raise RegistrationError(
                f"{command.name} is declared at {taken.origin} and again at {command.origin}; "
                "pass replace=True to replace it"
            )
        if taken and taken.backward_name:
            backward = self._commands.get(taken.backward_name)
            if backward.body if backward else taken.body:
                self._replaced[taken] = backward
        self._commands[command.name] = command
        self._deferred.pop(command.name, None)
        self._aliases.update(dict.fromkeys(command.aliases, command.stem))
        self.announce_change()

    def add_later(self, name: str, declare: Callable[[], object]) -> None:
        """Have `declare` add a command when it is first asked for, in place of any it has now."""
        self.remove(name)
        self._deferred[name] = declare

    def remove(self, name: str) -> None:
        """Forget the command of this full name, if there is one."""
        self._deferred.pop(name, None)
        if self._commands.pop(name, None):
            self.announce_change()

    def announce_change(self) -> None:
        """Drop what was decided about this registry's commands."""
        for listener in change_listeners:
            listener()

    def declared(self, name: str, *, derive: bool = True) -> Command | None:
        """The command of this full name that was declared here. Nothing is imported."""
        # Another thread may have added the record, but not yet its backends.
        with importing(), _deriving:
            if derive and (declare := self._deferred.get(name)):
                declare()
            return self._commands.get(name)

    def loaded(self) -> list[Command]:
        """The commands that have been declared here so far, in that order."""
        return list(self._commands.values())

    def find(self, name: str) -> Command | None:
        """The command of that name, in any of its spellings."""
        typed, direction = split_name(name)
        for stem in (typed.lower(), self._aliases.get(typed), self._aliases.get(typed.lower())):
            if stem and (command := self.declared(f"{stem}_{direction}")):
                return command
        return None

    def backward_of(self, command: Command, *, derive: bool = True) -> Command | None:
        """The command that computes the gradients of one of this registry's."""
        if command in self._replaced:
            return self._replaced[command]
        if not (derive and command.backward_name):
            return self._commands.get(command.backward_name or "")
        return self.find(command.backward_name)

    def get(self, name: str) -> Command:
        """As `find`, but an unknown name is refused with a suggestion."""
        if not isinstance(name, str):
            raise ArgumentError(f"expected a command or its name, not {type(name).__name__}")
        if command := self.find(name):
            return command
        stem, direction = split_name(name)
        if direction == "backward" and self.find(stem):
            raise UnknownCommandError(
                f"no command is named {name!r}: {stem.lower()} has no backward command"
            )
        raise UnknownCommandError(suggestion(name, self.spellings()))

    def commands(self) -> list[Command]:
        """Every command, by name."""
        for name in list(self._deferred):
            self.declared(name)
        return sorted(self.loaded(), key=lambda command: command.name)

    def spellings(self) -> dict[str, str]:
        """Each forward command's name and aliases, with the name that each stands for."""
        forward = [command for command in self.loaded() if not command.is_backward]
        return {name.lower(): c.stem for c in forward for name in (*c.aliases, c.stem)}


class BuiltinRegistry(Registry):
    """nnc's own commands. Their families are imported in turn, until one has the name."""

    families: tuple[str, ...] = ()
    """The modules that declare them, as nnc.commands sets it."""

    def announce_change(self) -> None:
        """A family that loads changes the meaning of no name."""

    def find(self, name: str) -> Command | None:
        for family in self.families:
            import_module(family)  # which also waits for another thread that is importing it
            command = super().find(name)
            if command and family.endswith(f".{command.family}"):
                return command
        return None

    def backward_of(self, command: Command, *, derive: bool = True) -> Command | None:
        return self.declared(command.backward_name or "", derive=derive)

    def commands(self) -> list[Command]:
        for family in self.families:
            import_module(family)
        return super().commands()


class DefaultRegistry(Registry):
    """The registry behind nnc's public functions. Its own commands hide the built-in ones."""

    def __init__(self) -> None:
        super().__init__()
        self.found: dict[str, Command] = {}
        """What `get_command` has answered since the last change."""
        self._plugins_loaded = False
        change_listeners.append(self.found.clear)

    def find(self, name: str) -> Command | None:
        stem = split_name(name)[0]
        if not (super().find(name) or super().find(stem) or stem.lower() in FIRST_COMMANDS):
            self.load_plugins()
        if (own := super().find(name)) or super().find(stem):
            return own
        return BUILTIN.find(name)

    def commands(self) -> list[Command]:
        self.load_plugins()
        own = super().commands()
        taken = {command.name for command in own}
        visible = [c for c in BUILTIN.commands() if not {c.name, canonical_name(c.stem)} & taken]
        return sorted([*own, *visible], key=lambda command: command.name)

    def spellings(self) -> dict[str, str]:
        return BUILTIN.spellings() | super().spellings()

    def load_plugins(self) -> None:
        """Add the commands of installed packages."""
        if self._plugins_loaded:
            return
        from importlib.metadata import entry_points  # takes longer than all of `nnc validate`

        for entry in entry_points(group=ENTRY_POINT_GROUP):
            try:
                import_module(entry.module)
            except Exception as error:  # one broken package must not hide the others
                message = f"the nnc plugin {entry.name} ({entry.value}) failed to load: {error!r}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
        self._plugins_loaded = True


BUILTIN = BuiltinRegistry()
DEFAULT = DefaultRegistry()


def add_backend(command: Command, backend: Backend, replace: bool = False) -> None:
    """Store a backend of a command."""
    taken = command.backends_by_name.get(backend.name)
    if taken and not (replace or backend.origin.repeats(taken.origin)):
        raise RegistrationError(
            f"{command.name} has a backend {backend.name} from {taken.origin} and another "
            f"from {backend.origin}; pass replace=True to replace it"
        )
    command.backends_by_name[backend.name] = backend
    registry_for(backend.origin.module).announce_change()


def registry_for(module: str) -> Registry:
    """Where the declarations of a module go, unless they name a registry."""
    return BUILTIN if module.startswith("nnc.commands.") else DEFAULT


def get_command(name: str | Declaration | Callable[..., Any]) -> Command:
    """The record of a command, from its function or any spelling: `ewdiv`, `EWDIV`, `divide`."""
    key: Any = getattr(name, "nnc_command", name)
    if isinstance(key, Command):
        return key
    if isinstance(key, str) and key in DEFAULT.found:
        return DEFAULT.found[key]
    command = DEFAULT.get(key)
    if key in (command.name, command.stem):  # other spellings have no limit
        DEFAULT.found[key] = command
    return command


def list_commands() -> list[Command]:
    """Every command, by name, those of installed packages included."""
    return DEFAULT.commands()


_builtins_found: dict[str, Command] = {}


def builtin(name: str) -> Command:
    """The built-in command of that name, even if a user's command hides it."""
    return _builtins_found.get(name) or _builtins_found.setdefault(name, BUILTIN.get(name))


class _BuiltinFunctions:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return vars(self).setdefault(name, builtin(name).function)


ops = _BuiltinFunctions()
"""The built-in commands' functions, for nnc's own definitions and rules: `ops.where(c, a, b)`."""

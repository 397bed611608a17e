"""Commands and their backends, by name."""

import warnings
from collections.abc import Callable
from importlib import import_module

from .backends import Backend
from .command import Command
from .errors import ArgumentError, RegistrationError, UnknownCommandError

ENTRY_POINT_GROUP = "nnc.commands"
_LONGEST_NAME_MATCHED = 100

change_listeners: list[Callable[[], None]] = []
"""Called after any registration, so that cached decisions can be dropped."""


def canonical_name(name: str) -> str:
    """`ewdiv`, `EWDIV` and `CCV_NNC_EWDIV_FORWARD` all give `ewdiv_forward`."""
    name = name.strip().lower().removeprefix("ccv_nnc_")
    return name if name.endswith(("_forward", "_backward")) else f"{name}_forward"


class Registry:
    """A set of commands. `Registry()` is an empty one, to pass to `register_command` in tests."""

    is_default = False

    def __init__(self) -> None:
        self.by_name: dict[str, Command] = {}
        """Each command under its full name, and each forward one under its stem too."""

    def add(self, command: Command, replace: bool = False) -> None:
        """Store a record. One that replaces another starts with no backends."""
        taken = self.by_name.get(command.name)
        if taken and not replace:
            raise RegistrationError(
                f"{command.name} is declared at {taken.origin} and again at {command.origin}; "
                "pass replace=True to replace it"
            )
        self.by_name[command.name] = command
        if canonical_name(command.stem) == command.name:
            self.by_name[command.stem] = command
        _announce_change()

    def remove(self, command: Command) -> None:
        """Forget a backward command whose forward one was replaced by another kind."""
        del self.by_name[command.name]

    def find(self, name: str) -> Command | None:
        """The command of that name, if it is loaded."""
        return self.by_name.get(canonical_name(name))

    def loaded(self) -> list[Command]:
        """The commands that are loaded, by name."""
        return sorted(set(self.by_name.values()), key=lambda command: command.name)

    def get(self, name: str) -> Command:
        """The command of that name, in any of its spellings."""
        if not isinstance(name, str):
            raise ArgumentError(f"expected a command or its name, not {type(name).__name__}")
        if command := self.find(name):
            return command
        self.load_plugins()
        if command := self.find(name):
            return command
        raise UnknownCommandError(self._unknown(name[:_LONGEST_NAME_MATCHED]))

    def commands(self) -> list[Command]:
        """Every command, by name."""
        self.load_plugins()
        return self.loaded()

    def load_plugins(self) -> None:
        """Add the commands of installed packages. Only the default registry has any."""

    def _unknown(self, name: str) -> str:
        from difflib import get_close_matches  # only a mistake pays for this import

        full = canonical_name(name)
        stem = full.removesuffix("_backward")
        if full != stem and self.find(stem):
            return f"no command is named {name!r}: {stem} has no backward command"
        close = get_close_matches(full.removesuffix("_forward"), self.by_name, n=1)
        hint = f"did you mean {close[0]!r}?" if close else "list_commands() or `nnc list` has all"
        return f"no command is named {name!r}; {hint}"


class DefaultRegistry(Registry):
    """The registry behind nnc's public functions: built-in commands, then installed ones."""

    is_default = True

    def __init__(self) -> None:
        super().__init__()
        self._plugins_complete = False

    def load_plugins(self) -> None:
        if self._plugins_complete:
            return
        from importlib.metadata import entry_points  # takes longer than all of `nnc validate`

        for entry in entry_points(group=ENTRY_POINT_GROUP):
            try:
                import_module(entry.module)
            except Exception as error:  # one broken package must not hide the others
                message = f"the nnc plugin {entry.name} ({entry.value}) failed to load: {error!r}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
        self._plugins_complete = True


def add_backend(command: Command, backend: Backend, replace: bool = False) -> None:
    """Store a backend of a command."""
    taken = command.backends_by_name.get(backend.name)
    if taken and not replace:
        raise RegistrationError(
            f"{command.name} has a backend {backend.name} from {taken.origin} and another "
            f"from {backend.origin}; pass replace=True to replace it"
        )
    command.backends_by_name[backend.name] = backend
    _announce_change()


def _announce_change() -> None:
    for listener in change_listeners:
        listener()


DEFAULT = DefaultRegistry()


def get_command(name: str | Command) -> Command:
    """The record of a command: `ewdiv`, `ewdiv_forward`, `EWDIV` or `CCV_NNC_EWDIV_FORWARD`."""
    return name if isinstance(name, Command) else DEFAULT.get(name)


def list_commands() -> list[Command]:
    """Every command, by name, those of installed packages included."""
    return DEFAULT.commands()

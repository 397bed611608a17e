"""The backends that built-in commands share."""

from collections.abc import Callable

from ..registry.command import Command
from ..registry.declare import register_backend


def cpu_backends(module: str) -> Callable[[Command], Command]:
    """Register `cpu` and `cpu_ref` from the kernel in `module` that is named as the command.

    `cpu` has vectors and threads; `cpu_ref` is the portable build on one thread.
    """

    def register(command: Command) -> Command:
        for backend in ("cpu", "cpu_ref"):
            register_backend(command, backend)(f"{module}:{command.name}.{backend}")
        return command

    return register

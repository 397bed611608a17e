"""The backends that built-in commands share."""

from collections.abc import Callable

from ..registry.command import Command
from ..registry.declare import register_backend

_CPU_BACKENDS = ("cpu", "cpu_ref")


def cpu_backends(module: str) -> Callable[[Command], Command]:
    """Register `cpu` and `cpu_ref` from the kernel in `module` that is named as the command.

    `cpu` has vectors and threads; `cpu_ref` is the portable build on one thread.
    """

    def register(command: Command) -> Command:
        for backend in _CPU_BACKENDS:
            register_backend(command, backend)(f"{module}:{command.name}.{backend}")
        return command

    return register


def formula_backends(command: Command) -> Command:
    """Register `cpu`, `cpu_ref` and `llvm` from the command's formula."""
    for backend in _CPU_BACKENDS:
        register_backend(command, backend)(f"nnc.runtime.cpu.formula:kernels.{backend}")
    register_backend(command, "llvm", priority=-1)("nnc.runtime.cpu.llvm_kernel:kernel")
    return command

"""The implementations of a command."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import attrs

from .errors import BackendError, MissingExtraError
from .hooks import hook
from .importing import resolve_name
from .places import Place

BODY_KERNEL = "nnc.graph.definitions.bodies:kernel"
"""Runs any command that has a body, as a program."""
UNFUSED_BODY_KERNEL = "nnc.graph.definitions.unfused:kernel"
"""Runs it node by node."""


@attrs.frozen(eq=False)
class Backend:
    """One way to run a command."""

    name: str
    device: str
    dtypes: tuple[str, ...]
    """The element types that it takes in any slot."""
    source: Any
    """The kernel, or `"module:attribute"` to import it from on first use."""
    priority: int
    origin: Place
    broadcast: bool = False
    """Whether nnc broadcasts the kernel's slots, and sums its gradients."""
    _imported: dict[str, Any] = attrs.field(factory=dict, init=False, repr=False)

    @property
    def is_installed(self) -> bool:
        """False if the kernel needs an extra that is missing."""
        try:
            self._resolved()
        except BackendError as error:
            return not isinstance(error.__cause__, MissingExtraError)
        return True

    def load(self) -> Any:
        """The kernel."""
        kernel = self._resolved()
        return partial(hook("run a broadcast kernel"), kernel) if self.broadcast else kernel

    def _resolved(self) -> Any:
        if not isinstance(self.source, str):
            return self.source
        try:
            if self.source not in self._imported:
                self._imported[self.source] = resolve_name(self.source)
            return self._imported[self.source]
        except (ImportError, AttributeError, ValueError) as error:
            raise BackendError(f"backend {self.name} cannot load {self.source}: {error}") from error


def choose_backend(
    backends: Sequence[Backend], dtypes: Iterable[str], name: str | None, device: str
) -> Backend:
    """The backend of that name, or else the first for `device` that takes all of `dtypes`."""
    if not backends:
        raise BackendError("no backend is registered; add one with nnc.register_backend")
    offered = [b for b in backends if (b.device == device if name is None else b.name == name)]
    if not offered:
        wanted = f"runs on {device!r}" if name is None else f"is named {name!r}"
        known = ", ".join(backend.name for backend in backends)
        raise BackendError(f"no backend {wanted}; the backends are: {known}")
    needed = set(dtypes)
    for backend in offered:
        if needed.issubset(backend.dtypes):
            return backend
    takes = "; ".join(f"{backend.name} takes {', '.join(backend.dtypes)}" for backend in offered)
    raise BackendError(f"no backend takes {' with '.join(sorted(needed))}: {takes}")

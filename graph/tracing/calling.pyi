from collections.abc import Iterable, Sequence
from typing import Any

from .trees import Structure
from .watching import Watch

class CompiledTrace:
    targets: list[int]
    def __init__(
        self,
        executable: Any,
        registers: list[Any],
        targets: list[int],
        steps: Iterable[tuple[Any, tuple[int, ...], int]],
        structure: Structure,
        sources: Iterable[int],
    ) -> None: ...
    def __call__(self, leaves: Sequence[Any] = ()) -> Any: ...

class Specialization:
    def __init__(
        self,
        compiled: CompiledTrace,
        structure: Structure,
        leaves: Iterable[tuple[type, Any, Any]],
        watch: Watch,
    ) -> None: ...
    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any] | None: ...
    def is_current(self) -> bool: ...
    def run(self, registers: list[Any]) -> Any: ...

class Caller:
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def _remember(self, known: Specialization) -> None: ...
    def _forget(self) -> None: ...

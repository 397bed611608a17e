from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from numpy.typing import NDArray

from ..registry.command import Command
from ..runtime.prepared import Prepared

_Class = TypeVar("_Class", bound=type[Machine])

def called_directly(kind: _Class) -> _Class: ...

class Instruction:
    def __init__(
        self,
        prepared: Prepared,
        writes: Iterable[int],
        frees: Iterable[int],
        reuses: bool,
        command: Command | None,
    ) -> None: ...

class Executable:
    def __init__(
        self,
        initial: Iterable[Any],
        instructions: Iterable[Instruction],
        outputs: Mapping[str, int],
    ) -> None: ...

class Machine:
    def __init__(self, names: Iterable[str], most_executables: int) -> None: ...
    def __call__(self, /, **inputs: Any) -> dict[str, Any]: ...
    def _run(self, arrays: list[NDArray[Any] | None]) -> dict[str, Any]: ...
    @property
    def plans_cached(self) -> int: ...

from collections.abc import Sequence
from typing import Any

from ..registry.cache import BoundedCache
from ..registry.command import Command

kinds: BoundedCache[int, Any]

def execute(
    command: str | Command,
    inputs: Sequence[Any],
    outputs: Sequence[Any] | int | None = None,
    *,
    backend: str | None = None,
    **params: Any,
) -> tuple[Any, ...]: ...

class Function:
    __name__: str
    def __call__(self, *inputs: Any, **keywords: Any) -> Any: ...

def function(command: str | Command) -> Function: ...

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..registry.command import Command
from ..runtime.prepared import Prepared
from ..runtime.scalars import NumberConverter

class Instruction: ...

class RunKernel(Instruction):
    def __init__(
        self,
        prepared: Prepared,
        reuses: bool,
        writes: Iterable[int],
        frees: Iterable[int],
        command: Command | None,
    ) -> None: ...

class ConvertNumber(Instruction):
    def __init__(
        self,
        converter: NumberConverter,
        source: int,
        writes: Iterable[int],
        frees: Iterable[int],
        command: Command | None,
    ) -> None: ...

class TakeView(Instruction):
    def __init__(
        self,
        view: Callable[..., Any] | None,
        params: Mapping[str, Any],
        source: int,
        shape: Iterable[Any],
        copy: RunKernel,
    ) -> None: ...

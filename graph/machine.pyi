from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from ..registry.specs import TensorSpec
from ..runtime.runners import Runner
from .instructions import Instruction

_Class = TypeVar("_Class", bound=type[Machine])

def called_directly(kind: _Class) -> _Class: ...

class Executable:
    only_runner: Runner | None
    def __init__(
        self,
        initial: Iterable[Any],
        input_count: int,
        instructions: Iterable[Instruction],
        outputs: Iterable[int],
    ) -> None: ...
    def fall_back_on(self, for_numbers: Callable[[list[Any]], Executable]) -> None: ...
    def call(self, *inputs: Any) -> tuple[Any, ...]: ...

class ProgramRunner(Runner):
    may_reuse: Callable[[int, int], bool]
    def __init__(
        self,
        executable: Executable,
        input_slots: Iterable[int],
        output_slots: Iterable[int],
        may_reuse: Callable[[int, int], bool],
    ) -> None: ...

class Machine:
    def __init__(
        self,
        inputs: Mapping[str, TensorSpec] = ...,
        output_names: Iterable[str] = ...,
        most_executables: int = ...,
    ) -> None: ...
    def __call__(self, /, **inputs: Any) -> dict[str, Any]: ...
    def run(self, *inputs: Any) -> tuple[Any, ...]: ...
    def _run_by_name(self, operands: list[Any]) -> dict[str, Any]: ...
    @property
    def plans_cached(self) -> int: ...

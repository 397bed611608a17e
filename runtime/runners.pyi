from collections.abc import Callable, Iterable, Mapping
from typing import Any

class OutdatedError(Exception): ...

def check_returned(returned: Any, outputs: tuple[Any, ...]) -> None: ...

class Runner:
    shape_free: bool
    broadcasts: bool
    keeps_order: bool
    by_value: bool
    def __call__(self, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None: ...

class PythonRunner(Runner):
    def __init__(
        self,
        kernel: Callable[..., Any],
        input_count: int,
        output_count: int,
        params: Mapping[str, Any],
    ) -> None: ...

class Chain(Runner):
    def __init__(self, runners: Iterable[Runner]) -> None: ...

from collections.abc import Callable
from typing import Any

from .rules import Case
from .specs import TensorSpec

class CaseMatcher:
    def __init__(
        self, cases: Callable[[int], tuple[Case, ...]], arity_of: Callable[[int, int], int] | None
    ) -> None: ...
    def accepts(self, inputs: int, outputs: int, arity: int | None = None) -> bool: ...

def call_key(inputs: Any, outputs: Any, without_shape: bool) -> tuple[Any, ...] | None: ...
def specs_by_models(
    models: list[int | TensorSpec | None], inputs: Any
) -> tuple[TensorSpec | None, ...]: ...

from collections.abc import Iterable
from typing import Any

from ...runtime.cpu.levels import Target
from ...runtime.runners import Runner

class ViewCopies(Runner):
    def __init__(
        self,
        copies: Iterable[tuple[Any, ...]],
        inputs: int,
        target: Target,
        dense_type: str | None = None,
    ) -> None: ...

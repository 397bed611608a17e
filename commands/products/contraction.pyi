from collections.abc import Sequence
from typing import Any

from ...runtime.cpu.levels import Target
from ...runtime.runners import Runner

def working_type(dtype: str) -> str: ...

class Contraction(Runner):
    def __init__(
        self,
        axes: Sequence[tuple[str, Any, Sequence[tuple[int, int] | None]]],
        dtypes: Sequence[str],
        target: Target,
        constants: int = 0,
        lanes: bool = False,
    ) -> None: ...

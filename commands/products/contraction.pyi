from collections.abc import Sequence
from typing import Any

from ...runtime.cpu.levels import Target
from ...runtime.kernels import Epilogue
from ...runtime.runners import Runner

MOST_OTHERS: int

def working_type(dtype: str) -> str: ...

class Contraction(Runner):
    def __init__(
        self,
        axes: Sequence[tuple[str, Any, Sequence[tuple[int, int] | None]]],
        dtypes: Sequence[str | None],
        target: Target,
        constants: int = 0,
        lanes: bool = False,
        epilogue: Epilogue | None = None,
    ) -> None: ...

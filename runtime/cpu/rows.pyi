from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from ..runners import Runner

class Buffer:
    def __init__(self, index: int, model: NDArray[Any]) -> None: ...

class Phase:
    def __init__(
        self,
        sweep: Runner,
        shape: Iterable[int],
        inputs: Iterable[Buffer | int],
        outputs: Iterable[Buffer | int],
        sums: bool = False,
    ) -> None: ...

class RowPass(Runner):
    def __init__(self, rows: int, phases: Iterable[Phase], row_bytes: Iterable[int]) -> None: ...

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .runners import Runner
from .scalars import NumberConverter

class Result:
    def __init__(self, shape: Sequence[Any], dtype: np.dtype[Any]) -> None: ...

class Prepared:
    runner: Runner
    shape_free: bool
    def __init__(
        self,
        runner: Runner,
        positions: Sequence[int],
        reads: Iterable[int],
        numbers: Iterable[tuple[int, NumberConverter]],
        results: Sequence[Result | int | None],
        shape_free: bool = False,
        separate: Callable[[list[Any], Sequence[Any]], None] | None = None,
        may_reuse: Callable[[int, int], bool] | None = None,
        broadcasts: bool = False,
    ) -> None: ...

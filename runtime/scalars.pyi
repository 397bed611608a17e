from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

class NumberConverter:
    def __init__(self, dtype: str | None, label: Callable[[], str]) -> None: ...
    def __call__(self, number: float) -> NDArray[Any]: ...

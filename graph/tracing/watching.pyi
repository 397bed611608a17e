from collections.abc import Callable, Iterable
from typing import Any

from ...runtime.tensors import Array

def is_frozen(array: Array) -> bool: ...

class Check:
    owner: Any
    key: Any
    recorded: Any
    def holds(self) -> bool: ...

class Item(Check):
    def __init__(self, owner: dict[Any, Any], key: Any) -> None: ...

class Cell(Check):
    def __init__(self, owner: Any) -> None: ...

class Reading(Check):
    def __init__(self, read: Callable[[Any, Any], Any], owner: Any, key: Any = None) -> None: ...

class Length(Check):
    def __init__(self, owner: Any) -> None: ...

class Elements(Check):
    def __init__(self, owner: Any) -> None: ...

class Contents(Check):
    def __init__(self, owner: Array, frozen: bool) -> None: ...

class Watch:
    checks: tuple[Check, ...]
    def __init__(self, checks: Iterable[Check]) -> None: ...
    def unchanged(self) -> bool: ...

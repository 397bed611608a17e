from collections.abc import Callable
from typing import Any

from ...runtime.runners import Runner
from ..machine import ProgramRunner

class GuardedRunner(Runner):
    may_reuse: Callable[[int, int], bool]
    def __init__(
        self,
        inner: ProgramRunner,
        slot_count: int,
        input_count: int,
        compute: Callable[[tuple[Any, ...]], tuple[Any, ...]] | None,
        unchanged: Callable[[], bool] | None,
    ) -> None: ...

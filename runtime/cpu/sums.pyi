from collections.abc import Sequence

from ..runners import Runner
from .loops import Loop, SumLoops
from .steps import Listing

class SumPass(Runner):
    def __init__(
        self,
        listing: Listing,
        shape: Sequence[int],
        summed: int,
        endings: Sequence[tuple[SumLoops, SumLoops, Sequence[Loop]]],
    ) -> None: ...

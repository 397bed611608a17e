from collections.abc import Sequence

from nnc.runtime.loops import Loop, SumLoops
from nnc.runtime.runners import Runner
from nnc.runtime.steps import Listing

class SumPass(Runner):
    def __init__(
        self,
        listing: Listing,
        shape: Sequence[int],
        summed: int,
        endings: Sequence[tuple[SumLoops, SumLoops, Sequence[Loop]]],
    ) -> None: ...

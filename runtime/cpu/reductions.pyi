from collections.abc import Sequence

from ..runners import Runner
from .listing import Listing
from .loops import Loop

class ReductionLoops:
    of_totals: ReductionLoops

class ReductionPass(Runner):
    def __init__(
        self,
        listing: Listing,
        shape: Sequence[int],
        reduced: int,
        endings: Sequence[tuple[ReductionLoops, Sequence[Loop]]],
    ) -> None: ...

from nnc.runtime.runners import Runner
from nnc.runtime.steps import Listing

class TilePass(Runner):
    def __init__(self, listing: Listing) -> None: ...

from ..runners import Runner
from .steps import Listing

class TilePass(Runner):
    def __init__(self, listing: Listing) -> None: ...

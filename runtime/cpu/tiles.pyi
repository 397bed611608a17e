from ..runners import Runner
from .listing import Listing

class TilePass(Runner):
    def __init__(self, listing: Listing) -> None: ...

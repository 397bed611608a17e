from ...runtime.cpu.levels import Target
from ...runtime.runners import Runner

class Cofactors(Runner):
    def __init__(self, length: int, directions: int, target: Target) -> None: ...

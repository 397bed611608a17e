class Loop:
    name: str
    cost: int
    takes_uniform: bool
    in_halves: dict[str, Loop]

class Loop:
    name: str
    cost: int
    takes_uniform: bool

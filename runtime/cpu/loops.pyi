class Loop:
    name: str
    cost: int
    uniform_inputs: int

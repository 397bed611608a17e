from ...runtime.tensors import Array

def scan(
    states: Array, rows: Array, factors: Array, terms: Array, results: Array, reverse: bool
) -> None: ...
def gradients(
    divides: bool, g: Array, target: Array | None, rows: Array, factors: Array
) -> None: ...

"""The ten core commands as peers compute them: straight-line programs with few temporaries."""

from typing import NamedTuple

Step = tuple[str, ...]
"""A destination, an operation and its operands. A destination that is written again is reused."""


class Recipe(NamedTuple):
    """One command at one arity."""

    label: str
    command: str
    slots: list[str]
    """nnc's input list. A name in brackets is passed but not read."""
    outputs: list[str]
    steps: list[Step]
    row: str
    """The operand that is one row in the broadcast layout."""

    @property
    def operands(self) -> list[str]:
        """Every array of the call."""
        return [slot.strip("[]") for slot in self.slots]


def _fold(command: str, operation: str, count: int) -> Recipe:
    x = [f"x{k}" for k in range(count)]
    steps: list[Step] = [("y", operation, "y" if k > 1 else "x0", x[k]) for k in range(1, count)]
    return Recipe(f"{command} of {count}", command, x, ["y"], steps, x[-1])


def _sum_backward(count: int) -> Recipe:
    slots = ["g", *(f"[x{k}]" for k in range(count)), "[y]"]
    dx = [f"dx{k}" for k in range(count)]
    steps: list[Step] = [(name, "copy", "g") for name in dx]
    return Recipe(f"ewsum backward of {count}", "ewsum_backward", slots, dx, steps, f"x{count - 1}")


def _product_backward(count: int) -> Recipe:
    x, dx = [f"x{k}" for k in range(count)], [f"dx{k}" for k in range(count)]
    steps: list[Step] = [
        (dx[k], "multiply", dx[k - 1] if k > 1 else "g", x[k - 1]) for k in range(1, count)
    ]
    after = x[-1]
    for k in range(count - 2, 0, -1):
        steps += [(dx[k], "multiply", dx[k], after), (dx[0], "multiply", after, x[k])]
        after = dx[0]
    steps.append((dx[0], "multiply", after, "g"))
    slots = ["g", *x, "[y]"]
    return Recipe(f"ewprod backward of {count}", "ewprod_backward", slots, dx, steps, x[-1])


def _single(command: str, slots: str, step: str, row: str) -> Recipe:
    words = tuple(step.split())
    return Recipe(command.replace("_", " "), command, slots.split(), [words[0]], [words], row)


RECIPES = [
    *(_fold("ewsum", "add", count) for count in (2, 8)),
    *(_fold("ewprod", "multiply", count) for count in (2, 8)),
    _single("ewdiv", "a b", "y divide a b", "b"),
    _single("ewexp", "x", "y exp x", "x"),
    _single("ewlog", "x", "y log x", "x"),
    *(_sum_backward(count) for count in (2, 8)),
    *(_product_backward(count) for count in (2, 8)),
    # The peers get the quickest formula, -(g / b) * y, though it loses gradients that nnc keeps.
    Recipe(
        "ewdiv backward",
        "ewdiv_backward",
        ["g", "a", "b", "y"],
        ["da", "db"],
        [("da", "divide", "g", "b"), ("db", "multiply", "da", "y"), ("db", "negative", "db")],
        "b",
    ),
    _single("ewexp_backward", "g [x] y", "dx multiply g y", "g"),
    _single("ewlog_backward", "g x [y]", "dx divide g x", "g"),
]

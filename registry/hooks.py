"""How a lower layer reaches a higher one. nnc.api fills these in, so imports point one way."""

from functools import cache
from typing import Any

from .importing import import_module

HOOKS: dict[str, str] = {}
"""The `"module:function"` that does each job."""

OPERAND_HOOKS: dict[str, str] = {}
"""For each marker attribute, the `"module:function"` that handles calls with such an operand.

The handler is `(command, inputs, outputs, params) -> tuple`, with an entry for each output slot.
`outputs` is a mask, or None for the widest. The first marker that any operand has wins.
"""


@cache
def hook(job: str) -> Any:
    """The function that does a job of `HOOKS`. It is imported on first use."""
    module, _, name = HOOKS[job].partition(":")
    return getattr(import_module(module), name)

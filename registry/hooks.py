"""How operands that are no tensors, such as graph symbols, take over a function call."""

OPERAND_HOOKS: dict[str, str] = {}
"""For each marker attribute, the `"module:function"` that handles calls with such an operand.

The handler is `(command, inputs, outputs, params) -> tuple`, with an entry for each output slot.
`outputs` is a mask, or None for the widest. The first marker that any operand has wins.
"""

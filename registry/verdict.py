"""`validate` and its result."""

from nnc.registry.catalog import get_command
from nnc.registry.command import Command
from nnc.registry.masks import bits, checked_mask
from nnc.registry.reasons import explain


class Verdict:
    """Whether a command accepts a pair of masks. Truthy when it does."""

    def __init__(
        self, command: Command, inputs: int, outputs: int, arity: int | None, valid: bool
    ) -> None:
        self.command = command
        self.inputs = inputs
        self.outputs = outputs
        self.arity = arity
        self.valid = valid

    def __bool__(self) -> bool:
        return self.valid

    @property
    def ignored(self) -> tuple[int, ...]:
        """The input bits past the last slot."""
        validator = self.command.validator
        arity = validator.arity_of(self.inputs, self.outputs) if self.arity is None else self.arity
        count = self.command.inputs.count(arity)
        return tuple(bits(self.inputs >> count << count))

    @property
    def reason(self) -> str:
        """The slots at fault and a valid pair nearby, or "valid"."""
        if self.valid:
            return "valid"
        return explain(self.command.validator, self.inputs, self.outputs, self.arity)

    def __repr__(self) -> str:
        return f"<Verdict {self.command.name}: {self.reason}>"


def validate(
    command: str | Command, inputs: int, outputs: int, *, arity: int | None = None
) -> Verdict:
    """Hold a pair of masks against a command's rule. `arity` also demands that operand count."""
    record = get_command(command)
    inputs = checked_mask(inputs, f"{record.name}: inputs")
    outputs = checked_mask(outputs, f"{record.name}: outputs")
    if arity is not None:
        arity = record.checked_arity(arity)
    return Verdict(record, inputs, outputs, arity, record.validator.accepts(inputs, outputs, arity))

"""Which slots a backward call needs."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import attrs

from .catalog import change_listeners, get_command
from .command import Command
from .errors import ArgumentError, Error, GradientError, MaskError, TensorError
from .masks import checked_mask, run


@attrs.frozen
class Plan:
    """How to call a backward command for the wanted gradients, keeping the least data alive."""

    command: Command
    """The backward command."""
    arity: int
    inputs: int
    """The slots to pass."""
    outputs: int
    """The smallest valid mask that covers the wanted gradients."""
    reads: int
    """The part of `inputs` whose values are needed. The rest may be specs."""


def plan_backward(
    command: str | Command,
    wanted: int | str | None = None,
    *,
    arity: int | None = None,
    inputs: int | None = None,
    outputs: int | None = None,
) -> Plan:
    """Plan the backward call of a forward command.

    Args:
        command: The forward command. Its backward command is taken to mean the same.
        wanted: The gradients, as a mask or by name (`"da db"`). By default, all that exist.
        arity: The operand count of a command with repeated slots.
        inputs: The forward call's input mask, if it left optional inputs out.
        outputs: The forward call's output mask, if it left optional outputs out.
    """
    try:
        return _remembered_plan(command, wanted, arity, inputs, outputs)
    except TypeError:
        pass  # an argument that has no hash gets its proper error below
    return _plan(command, wanted, arity, inputs, outputs)


def _plan(command: Any, wanted: Any, arity: Any, inputs: Any, outputs: Any) -> Plan:
    record = get_command(command)
    forward = record.forward if record.is_backward else record
    backward = forward and forward.backward
    if forward is None or backward is None:
        lacking = "forward" if forward is None else "backward"
        raise GradientError(f"{record.name} has no {lacking} command, so no gradient to plan")
    if arity is None and forward.variadic:
        raise ArgumentError(f"{forward.name}: give arity=, as masks do not tell the operand count")
    count = 0 if arity is None else backward.checked_arity(arity)
    try:
        operands = _present(inputs, "inputs", forward.inputs.count(count))
        results = _present(outputs, "outputs", forward.outputs.count(count))
        wanted = _wanted(forward, backward, wanted, operands, count)
        if backward.planner:
            return _checked(Plan(backward, count, *backward.planner(wanted, count)), wanted)
        return _search(forward, backward, wanted, operands, results, count)
    except Error as error:
        raise forward.blame(error) from None


_remembered_plan = lru_cache(maxsize=1024, typed=True)(_plan)
change_listeners.append(_remembered_plan.cache_clear)


def _checked(plan: Plan, wanted: int) -> Plan:
    if not plan.command.bitmask(plan.inputs, plan.outputs):
        fault = "masks that are not valid"
    elif wanted & ~plan.outputs:
        fault = "outputs that do not cover the wanted gradients"
    elif plan.reads & ~plan.inputs:
        fault = "reads that are not among its inputs"
    else:
        return plan
    raise GradientError(f"the planner of {plan.command.name} returned {fault}")


def _present(mask: Any, side: str, count: int) -> int:
    return run(count) if mask is None else checked_mask(mask, side) & run(count)


def _wanted(forward: Command, backward: Command, wanted: Any, operands: int, arity: int) -> int:
    possible = forward.gradient_mask(arity) & operands
    if wanted is None:
        return possible
    if isinstance(wanted, str):
        wanted = backward.outputs.mask(wanted, arity)
    mask = checked_mask(wanted, "wanted")
    if mask >> forward.inputs.count(arity):
        raise MaskError(f"wanted has bits past the last gradient; there are: {backward.outputs}")
    if lacking := mask & ~possible:
        raise GradientError(f"input {forward.inputs.describe(lacking, arity)} has no gradient")
    return mask


def _search(
    forward: Command, backward: Command, wanted: int, operands: int, results: int, arity: int
) -> Plan:
    first_operand = forward.outputs.count(arity)
    first_result = first_operand + forward.inputs.count(arity)
    available = results | operands << first_operand | results << first_result
    # Leaving out a gradient or an optional operand would change the meaning, not just the cost.
    meaningful = results | (operands & forward.inputs.optional(arity)) << first_operand
    for needed, outputs in backward.validator.covers(wanted, available, arity):
        least = needed | meaningful
        shapes = (outputs & operands) << first_operand
        accurate = backward.reads.preferred(available, outputs, arity)
        # A rule may forbid the slots that give shapes or accuracy; the plan then does without.
        for inputs in (least | accurate | shapes, least | accurate, least | shapes, least):
            if backward.validator.accepts(inputs, outputs, arity):
                with suppress(TensorError):
                    reads = backward.reads.needed(inputs, inputs, outputs, arity)
                    return Plan(backward, arity, inputs, outputs, reads)
    raise GradientError(
        f"no valid call of {backward.name} gives {backward.outputs.describe(wanted, arity)}"
    )

"""`nnc plan`."""

import click

from .. import api
from ..registry.slots import Slots
from .masks import mask_row, read_mask, slot_names
from .options import arity_option, command_argument
from .output import echo_json, echo_lines, json_option, table


@click.command("plan")
@command_argument
@click.option("--wanted", metavar="MASK", help="The gradients. By default, all that exist.")
@arity_option
@click.option("--inputs", metavar="MASK", help="The forward call's inputs, if it left any out.")
@click.option("--outputs", metavar="MASK", help="The forward call's outputs, if it left any out.")
@json_option
def command(
    name: str,
    wanted: str | None,
    arity: int | None,
    inputs: str | None,
    outputs: str | None,
    as_json: bool,
) -> None:
    """Plan a backward call: the slots to pass, and those whose values are read."""
    record = api.get_command(name)
    forward, backward = (
        (record.forward, record) if record.is_backward else (record, record.backward)
    )
    if forward is None or backward is None:
        lacking = "forward" if forward is None else "backward"
        raise api.GradientError(f"{record.name} has no {lacking} command, so no gradient to plan")
    if arity is None and forward.variadic:
        raise api.ArgumentError(f"{forward.name}: give --arity, the number of operands")
    count = 0 if arity is None else backward.checked_arity(arity)

    def mask(text: str | None, slots: Slots, option: str) -> int | None:
        return None if text is None else read_mask(text, slots, count, option)

    plan = api.plan_backward(
        forward,
        mask(wanted, backward.outputs, "--wanted"),
        arity=arity,
        inputs=mask(inputs, forward.inputs, "--inputs"),
        outputs=mask(outputs, forward.outputs, "--outputs"),
    )
    parts = [
        ("inputs", plan.inputs, backward.inputs),
        ("outputs", plan.outputs, backward.outputs),
        ("reads", plan.reads, backward.inputs),
    ]
    if not as_json:
        echo_lines([backward.name, *table(mask_row(*part, count) for part in parts)])
        return
    report: dict[str, object] = {"command": backward.name, "arity": arity}
    for label, bits, slots in parts:
        report[label] = bits
        report[f"{label.removesuffix('s')}_slots"] = slot_names(bits, slots, count)
    echo_json(report)

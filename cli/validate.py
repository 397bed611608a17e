"""`nnc validate`. It must not import NumPy."""

import click

from .. import api
from .failures import FAILED
from .masks import arity_of_mask, mask_row, read_mask, slot_names
from .options import arity_option, backward_option, command_argument, find_command
from .output import echo_json, echo_lines, json_option, table


@click.command("validate")
@command_argument
@click.option("--inputs", metavar="MASK", required=True, help="The input slots that are present.")
@click.option("--outputs", metavar="MASK", required=True, help="The output slots that are present.")
@backward_option
@arity_option
@json_option
def command(
    name: str, inputs: str, outputs: str, backward: bool, arity: int | None, as_json: bool
) -> None:
    """Hold a pair of masks against a command's rule.

    A MASK is a Python integer (0b11, 0x3, 3) or slot names (g,b,y).
    """
    record = find_command(name, backward)
    if arity is None:
        count = max(
            arity_of_mask(inputs, record.inputs, "--inputs"),
            arity_of_mask(outputs, record.outputs, "--outputs"),
        )
    else:
        count = record.checked_arity(arity)
    input_mask = read_mask(inputs, record.inputs, count, "--inputs")
    output_mask = read_mask(outputs, record.outputs, count, "--outputs")
    # Names can tell more than bits: as bits alone, g,x0,x1 would be taken for g,x0,y.
    if count > record.validator.arity_of(input_mask, output_mask):
        arity = count
    verdict = api.validate(record, input_mask, output_mask, arity=arity)
    (_echo_report if as_json else _echo_text)(verdict, count)
    if not verdict:
        click.get_current_context().exit(FAILED)


def _echo_report(verdict: api.Verdict, arity: int) -> None:
    record = verdict.command
    echo_json(
        {
            "command": record.name,
            "valid": verdict.valid,
            "arity": arity if record.variadic else None,
            "inputs": verdict.inputs,
            "outputs": verdict.outputs,
            "input_slots": slot_names(verdict.inputs, record.inputs, arity),
            "output_slots": slot_names(verdict.outputs, record.outputs, arity),
            "ignored": verdict.ignored,
            "reason": verdict.reason,
        }
    )


def _echo_text(verdict: api.Verdict, arity: int) -> None:
    record = verdict.command
    count = record.inputs.count(arity)
    rows = [
        mask_row("inputs", verdict.inputs, record.inputs, arity),
        mask_row("outputs", verdict.outputs, record.outputs, arity),
    ]
    if verdict.ignored:
        rows.append(mask_row("ignored", verdict.inputs >> count << count, record.inputs, arity))
    lines = [f"{record.name}: {'valid' if verdict else 'invalid'}", *table(rows)]
    echo_lines(lines if verdict else [*lines, verdict.reason])

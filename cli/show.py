"""`nnc show`."""

import click

from .description import USUAL_ARITY, describe, fact_lines, valid_masks
from .options import arity_option, backward_option, command_argument, find_command
from .output import echo_json, echo_lines, json_option


@click.command("show")
@command_argument
@backward_option
@arity_option
@json_option
def command(name: str, backward: bool, arity: int | None, as_json: bool) -> None:
    """Show a command's slots, flags, valid masks, backends, dtypes and bounds."""
    record = find_command(name, backward)
    count = USUAL_ARITY if arity is None else record.checked_arity(arity)
    if as_json:
        echo_json({**describe(record, count), "valid_masks": valid_masks(record, count)})
        return
    echo_lines([record.name, *fact_lines(record, count)])

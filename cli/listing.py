"""`nnc list`."""

import click

import nnc
from nnc.cli.description import describe, flag_names
from nnc.cli.output import echo_json, echo_lines, json_option, table


@click.command("list")
@json_option
def command(as_json: bool) -> None:
    """List the commands, with their slots and flags."""
    commands = sorted(nnc.list_commands(), key=lambda record: (record.stem, record.is_backward))
    if as_json:
        echo_json([describe(record) for record in commands])
        return
    rows = [(c.name, str(c.inputs), str(c.outputs), " ".join(flag_names(c))) for c in commands]
    echo_lines(table([("command", "inputs", "outputs", "flags"), *rows]))

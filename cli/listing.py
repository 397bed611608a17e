"""`nnc list`."""

import click

from .description import describe, flag_names, listed_commands
from .output import echo_json, echo_lines, json_option, table


@click.command("list")
@json_option
def command(as_json: bool) -> None:
    """List the commands, with their slots and flags."""
    commands = listed_commands()
    if as_json:
        echo_json([describe(record) for record in commands])
        return
    rows = [(c.name, str(c.inputs), str(c.outputs), " ".join(flag_names(c))) for c in commands]
    echo_lines(table([("command", "inputs", "outputs", "flags"), *rows]))

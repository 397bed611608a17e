"""`nnc list`."""

import click

from .. import api
from ..registry.catalog import BUILTIN
from .description import describe, flag_names, listed_commands
from .output import echo_json, echo_lines, json_option, table


@click.command("list")
@click.argument("family", required=False)
@click.option("--all", "in_full", is_flag=True, help="Give backward commands lines of their own.")
@json_option
def command(family: str | None, in_full: bool, as_json: bool) -> None:
    """List the commands by family, with their slots and flags."""
    commands = listed_commands()
    families = sorted({record.family for record in commands})
    if family is not None:
        if family not in families:
            known = ", ".join(families)
            raise api.ArgumentError(f"no family is named {family!r}; the families are: {known}")
        families = [family]
    if as_json:
        echo_json([describe(record) for record in commands if record.family in families])
        return
    short = {record for record in commands if record.registry is BUILTIN and not in_full}
    folded = {record.backward for record in short}
    lines = []
    for name in families:
        rows = [_row(c, c in short) for c in commands if c.family == name and c not in folded]
        lines += [name, *(f"  {line}" for line in table(rows)), ""]
    if not in_full:
        lines += ["A built-in NAME is NAME_forward. --all adds each NAME_backward.", ""]
    echo_lines(lines[:-1])


def _row(record: api.Command, short: bool) -> tuple[str, str, str]:
    notes = flag_names(record) + ["(no backward)"] * (short and record.backward is None)
    outputs = record.outputs.declared
    shown = f"{outputs[0]} ..." if short and len(outputs) > 2 else record.outputs
    slots = f"{record.inputs} -> {shown}".strip()
    return record.stem if short else record.name, slots, " ".join(notes)

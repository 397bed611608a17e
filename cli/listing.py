"""`nnc list`."""

import click

from .. import api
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
    folded = set() if in_full else {record.backward for record in commands}
    lines = []
    for name in families:
        rows = [_row(c, in_full) for c in commands if c.family == name and c not in folded]
        lines += [name, *(f"  {line}" for line in table(rows)), ""]
    if not in_full:
        lines += ["Each has a NAME_backward unless it says otherwise; --all lists those too.", ""]
    echo_lines(lines[:-1])


def _row(record: api.Command, in_full: bool) -> tuple[str, str, str]:
    short = not (in_full or record.is_backward)
    notes = flag_names(record) + ["(no backward)"] * (short and record.backward is None)
    slots = f"{record.inputs} -> {record.outputs}".strip()
    return record.stem if short else record.name, slots, " ".join(notes)

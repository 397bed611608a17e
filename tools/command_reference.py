"""Print the command reference: `python tools/command_reference.py > docs/commands.md`."""

from collections.abc import Iterator

import nnc
from nnc.cli.description import fact_lines, listed_commands

INTRODUCTION = """\
# Commands

`tools/command_reference.py` writes this page from the registry, and `nnc show COMMAND` prints one
entry. Each forward command is also a function, such as `nnc.ewdiv(a, b)`; `nnc.execute` runs any
command. [Masks and flags](masks-and-flags.md) explains slots, rules and reads. Bounds are for
floats; [accuracy](accuracy.md) has the measured errors.
"""


def page() -> Iterator[str]:
    """The lines of the page."""
    commands = [c for c in listed_commands() if c.declared_as[0].startswith("nnc.commands.")]
    yield INTRODUCTION
    yield "| command | inputs | outputs | backward |"
    yield "| --- | --- | --- | --- |"
    for command in commands:
        if not command.is_backward:
            backward = _link(command.backward) if command.backward else "none"
            yield f"| {_link(command)} | `{command.inputs}` | `{command.outputs}` | {backward} |"
    for command in commands:
        yield from ("", f"## {command.name}", "", "```text", *fact_lines(command), "```")


def _link(command: nnc.Command) -> str:
    return f"[{command.name}](#{command.name})"


if __name__ == "__main__":
    print("\n".join(page()))

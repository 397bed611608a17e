"""`nnc check`."""

import os
from typing import TYPE_CHECKING, Any

import click

from .. import api
from .failures import FAILED
from .options import param_option
from .output import echo_json, echo_lines, json_option

if TYPE_CHECKING:
    from ..verify.checking.examining import Examination


@click.command("check")
@click.argument("names", metavar="[COMMAND]...", nargs=-1)
@click.option(
    "--examples",
    type=click.IntRange(min=1),
    default=100,
    show_default=True,
    help="Random calls for each command. As many seeded ones follow, and one for each valid mask.",
)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@param_option
@json_option
def command(
    names: tuple[str, ...], examples: int, seed: int, params: tuple[str, ...], as_json: bool
) -> None:
    """Hold declarations against behaviour.

    Checks each COMMAND and its backward command, or all commands. A failure comes with a small
    example to paste into Python. Parameters are drawn, but for those that --param gives.
    """
    from tempfile import TemporaryDirectory

    from .slots import read_params

    if params and not names:
        raise click.UsageError("--param needs a COMMAND")
    found = []
    with TemporaryDirectory() as scratch:
        # Hypothesis would leave its caches in the current folder.
        os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", scratch)
        from ..verify.checking.examining import examine, with_backward

        chosen = [record for name in names for record in with_backward(name)]
        fixed = {record: read_params(record, params) for record in chosen or api.list_commands()}
        for record, values in fixed.items():
            found.append(examine(record, examples=examples, seed=seed, params=values))
            if not as_json:
                echo_lines(_lines(found[-1]))
    passed = not any(examination.failures for examination in found)
    if as_json:
        echo_json({"passed": passed, "commands": list(map(_as_dict, found))})
    click.get_current_context().exit(0 if passed else FAILED)


def _lines(found: "Examination") -> list[str]:
    name = found.command.name
    if found.failures:
        return "\n".join(f"{name} FAILS {failure}\n" for failure in found.failures).split("\n")
    return [f"{name} passes: {', '.join(+found.applied)}"]


def _as_dict(found: "Examination") -> dict[str, Any]:
    return {
        "command": found.command.name,
        "passed": not found.failures,
        "masks": found.masks,
        "applied": dict(+found.applied),
        "failures": [
            {"property": failure.property, "reason": failure.reason, "example": failure.example()}
            for failure in found.failures
        ],
    }

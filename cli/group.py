"""The group of subcommands. Each is the `command` of a module of its own."""

import os
import sys
from importlib import import_module
from typing import Any

import click

from .. import api
from .failures import drop_unwritable_output, reported

SUBCOMMANDS = {
    "validate": "validate",
    "list": "listing",
    "show": "show",
    "plan": "plan",
    "infer": "infer",
    "run": "run",
    "check": "check",
    "audit": "audit",
    "probe": "probe",
    "graph": "graph",
    "info": "info",
}
"""The module of each. One is imported only when it runs, or for `nnc --help`."""


class LazyGroup(click.Group):
    """Imports subcommands on demand, and turns every error into a message and an exit status."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        finally:
            drop_unwritable_output()

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUBCOMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in SUBCOMMANDS:
            command: click.Command = import_module(f"nnc.cli.{SUBCOMMANDS[cmd_name]}").command
            return command
        if ctx.resilient_parsing or cmd_name.startswith("-"):
            return None
        from difflib import get_close_matches  # only a mistake pays for this import

        close = get_close_matches(cmd_name.lower(), SUBCOMMANDS, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"there are: {', '.join(SUBCOMMANDS)}"
        ctx.fail(f"no subcommand is named {cmd_name!r}; {hint}")

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with reported():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        # The widest mask has 19,729 decimal digits, and Python converts 4,300 by default.
        digits = sys.get_int_max_str_digits()
        sys.set_int_max_str_digits(0)
        try:
            with reported():
                return super().invoke(ctx)
        finally:
            sys.set_int_max_str_digits(digits)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--load",
    "files",
    metavar="FILE.py",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Run a Python file first, for the commands that it declares.",
)
@click.version_option(api.__version__, message="nnc %(version)s")
def main(files: tuple[str, ...]) -> None:
    """Validate, plan, run and check tensor commands.

    The exit status is 0 for valid or passed, 1 for invalid or failed, and 2 for a wrong call or
    an unreadable file.
    """
    for file in files:
        _import_file(file)


def _import_file(path: str) -> None:
    from importlib.util import module_from_spec, spec_from_file_location

    name = os.path.splitext(os.path.basename(path))[0]
    spec = spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise click.BadParameter(f"{path!r} is no .py file", param_hint="--load")
    loaded = getattr(sys.modules.get(name), "__file__", None)
    if loaded and os.path.realpath(loaded) == os.path.realpath(path):
        return  # a second run would declare its commands again
    # It may import its neighbours, as a script does. Last, so that they hide none of nnc's imports.
    sys.path.append(os.path.dirname(os.path.realpath(path)))
    module = module_from_spec(spec)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)

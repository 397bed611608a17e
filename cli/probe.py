"""`nnc probe`."""

import sys
from functools import partial
from typing import Any

import click

from .. import api
from .failures import WRONG_CALL, Failure
from .options import command_argument, param_option

BAD_ROWS = 3

dtype_option = click.option(
    "--dtype", type=click.Choice(api.FLOATS), default="float32", show_default=True
)
backend_option = click.option("--backend", metavar="NAME", help="Which of nnc's backends to run.")


@click.command("probe")
@command_argument
@dtype_option
@backend_option
@param_option
def command(name: str, dtype: str, backend: str | None, params: tuple[str, ...]) -> None:
    """Speak the probe protocol with nnc's kernels.

    Standard input has a count n, a multiple of 64, and n rows of bits as decimals: the inputs,
    then g. For each of three shapes and two backward runs, n lines come out:

    shape repeat index OUTPUT GRADIENTS... unchanged

    The exit status is 2 for a bad count, and 3 for bad rows.
    """
    from ..verify.auditing.probe import CountError, RowError, serve
    from ..verify.auditing.protocol import READ_BYTES, Subject
    from .slots import read_params

    subject = Subject.of(name, dtype, read_params(api.get_command(name), params))
    stdin: Any = sys.stdin.buffer
    chunks = iter(partial(stdin.read1, READ_BYTES), b"")
    try:
        for text in serve(subject, chunks, backend):
            click.echo(text, nl=False)
    except (CountError, RowError) as error:
        raise Failure(str(error), BAD_ROWS if isinstance(error, RowError) else WRONG_CALL) from None

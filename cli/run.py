"""`nnc run`."""

import click

from .options import NEGATIVE_OPERANDS, backward_option, outputs_option, param_option
from .output import json_option


@click.command("run", context_settings=NEGATIVE_OPERANDS)
@click.argument("target", metavar="COMMAND|MODEL.onnx")
@click.argument("operands", metavar="[[NAME=]TENSOR]...", nargs=-1)
@click.option(
    "-o",
    "--out",
    metavar="[NAME=]FILE",
    multiple=True,
    help="Write an output to a file, or with - to standard output. Without -o, all are printed.",
)
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["npy", "csv", "tsv", "txt", "json"], case_sensitive=False),
    help="The format of -o. By default, that of the file's extension, or else npy.",
)
@outputs_option
@param_option
@click.option("--backend", metavar="NAME", help="The backend. By default, the preferred one.")
@backward_option
@json_option
def command(
    target: str,
    operands: tuple[str, ...],
    out: tuple[str, ...],
    file_format: str | None,
    outputs: str | None,
    params: tuple[str, ...],
    backend: str | None,
    backward: bool,
    as_json: bool,
) -> None:
    """Run a command or an ONNX model.

    A TENSOR is a .npy file, a literal (2.5, true, '[1,2]', 'float32:[1,2]'), 'none' for an absent
    slot, or a spec ('float32[2,3]') where the values are not read.
    """
    from . import running  # it imports NumPy, which `nnc --help` does not need

    if file_format and not out:
        raise click.UsageError("--format is for -o; give -o - for standard output")
    files = running.Files(out, file_format, as_json)
    # No command's name has a dot or a slash.
    if "." not in target and "/" not in target:
        results = running.run_command(target, backward, operands, files, outputs, params, backend)
    elif backward or params or outputs is not None or backend is not None:
        raise click.UsageError("--backward, --param, --outputs and --backend are for commands")
    else:
        results = running.run_model(target, operands, files)
    running.deliver(results, as_json)

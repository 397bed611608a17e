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
    help="Write an output to a .npy file. Without -o, all are printed.",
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
    outputs: str | None,
    params: tuple[str, ...],
    backend: str | None,
    backward: bool,
    as_json: bool,
) -> None:
    """Run a command or an ONNX model.

    A TENSOR is a .npy file, a literal (2.5, '[1,2]', 'float32:[1,2]'), 'none' for an absent
    slot, or a spec ('float32[2,3]') where the values are not read.
    """
    from . import running  # it imports NumPy, which `nnc --help` does not need

    # No command's name has a dot or a slash.
    if "." not in target and "/" not in target:
        results = running.run_command(target, backward, operands, out, outputs, params, backend)
    elif backward or params or outputs is not None or backend is not None:
        raise click.UsageError("--backward, --param, --outputs and --backend are for commands")
    else:
        results = running.run_model(target, operands, out)
    running.deliver(results, as_json)

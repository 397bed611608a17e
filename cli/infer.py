"""`nnc infer`."""

import click

from .. import api
from .literals import is_none, read_number, read_spec
from .options import (
    NEGATIVE_OPERANDS,
    backward_option,
    command_argument,
    find_command,
    outputs_option,
    param_option,
)
from .output import echo_json, echo_lines, json_option
from .slots import sort_call


@click.command("infer", context_settings=NEGATIVE_OPERANDS)
@command_argument
@click.argument("specs", metavar="[[NAME=]SPEC]...", nargs=-1)
@click.option("-o", "--out", metavar="[NAME=]SPEC", multiple=True, help="An output that is given.")
@outputs_option
@param_option
@backward_option
@json_option
def command(
    name: str,
    specs: tuple[str, ...],
    out: tuple[str, ...],
    outputs: str | None,
    params: tuple[str, ...],
    backward: bool,
    as_json: bool,
) -> None:
    """Infer the shapes and dtypes of a command's outputs.

    A SPEC is like 'float32[2,n,2]' or 'float16[1,3,8,8]@NCHW'. A number stands for itself, and
    'none' for an absent slot.
    """
    record = find_command(name, backward)
    typed = sort_call(record, specs, out, outputs, params)
    given = [_operand(text) for text in typed.outputs]
    call = record.resolve(list(map(_operand, typed.inputs)), given or typed.mask, typed.params)
    results = dict(zip(record.outputs.names(call.arity), call.outputs, strict=True))
    if as_json:
        reports = {
            slot: spec and {"shape": spec.shape, "dtype": spec.dtype, "format": spec.format}
            for slot, spec in results.items()
        }
        echo_json({"command": record.name, "outputs": reports})
    else:
        echo_lines(f"{slot}: {spec or 'none'}" for slot, spec in results.items())


def _operand(text: str | None) -> api.TensorSpec | float | None:
    if text is None or is_none(text):
        return None
    number = read_number(text)
    return read_spec(text) if number is None else number

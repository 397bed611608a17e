"""`nnc show`."""

from collections import Counter
from typing import Any

import click

from .. import api
from ..registry.dtypes import DTYPES
from .description import USUAL_ARITY, describe, fact_lines, valid_masks
from .options import arity_option, backward_option, command_argument, find_command, param_option
from .output import echo_json, echo_lines, json_option


@click.command("show")
@command_argument
@backward_option
@arity_option
@click.option(
    "--source",
    "language",
    type=click.Choice(["cython", "llvm"]),
    help="Print the generated code of an element-wise command.",
)
@click.option(
    "--dtype", type=click.Choice(DTYPES), default="float32", help="The type for --source."
)
@param_option
@json_option
def command(
    name: str,
    backward: bool,
    arity: int | None,
    language: str | None,
    dtype: str,
    params: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show a command's slots, flags, valid masks, backends, dtypes and bounds, or a .onnx file."""
    if name.lower().endswith(".onnx"):
        summary = _summary(api.load(name))
        echo_json(summary) if as_json else echo_lines(_summary_lines(summary))
        return
    record = find_command(name, backward)
    count = USUAL_ARITY if arity is None else record.checked_arity(arity)
    if language:
        from ..graph.sources import generated_source  # it imports NumPy
        from .slots import read_params

        source = generated_source(record, language, dtype, count, read_params(record, params))
        echo_json({"source": source}) if as_json else echo_lines(source.splitlines())
        return
    if as_json:
        echo_json({**describe(record, count), "valid_masks": valid_masks(record, count)})
        return
    echo_lines([record.name, *fact_lines(record, count)])


def _summary(model: Any) -> dict[str, Any]:
    weights = model.weights.values()
    operators = Counter(node.op_type for node in model.source.model.graph.node)
    return {
        "inputs": {name: str(spec) for name, spec in model.inputs.items()},
        "outputs": {name: str(spec) for name, spec in model.outputs.items()},
        "weights": {
            "tensors": len(weights),
            "elements": sum(array.size for array in weights),
            "bytes": sum(array.nbytes for array in weights),
        },
        "operators": dict(operators.most_common()),
    }


def _summary_lines(summary: dict[str, Any]) -> list[str]:
    return [
        *(f"input      {name}: {spec}" for name, spec in summary["inputs"].items()),
        *(f"output     {name}: {spec}" for name, spec in summary["outputs"].items()),
        "weights    " + ", ".join(f"{n:,} {unit}" for unit, n in summary["weights"].items()),
        "operators  " + ", ".join(f"{n} {name}" for name, n in summary["operators"].items()),
    ]

"""`nnc graph`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from .. import api
from ..registry.dimensions import names_in, substitute
from .failures import killed_by_interrupt
from .literals import read_numbers
from .output import echo_json, echo_lines, json_option, table

if TYPE_CHECKING:
    from ..graph.plans import ProgramPlan
    from ..graph.program import Program

USUAL_SIZE = 1000


@click.command("graph")
@click.argument("path", metavar="MODEL.onnx")
@click.option(
    "--size",
    "sizes",
    metavar="NAME=N",
    multiple=True,
    help=f"The size of a named dimension. By default, {USUAL_SIZE}.",
)
@click.option(
    "--value",
    "values",
    metavar="NAME=LIST",
    multiple=True,
    help="The value of an input that is a shape or axes, such as axes=[0,1].",
)
@click.option("--dot", is_flag=True, help="Print a picture, in the DOT language of Graphviz.")
@json_option
def command(
    path: str, sizes: tuple[str, ...], values: tuple[str, ...], dot: bool, as_json: bool
) -> None:
    """Show how an ONNX model runs: its fused stages and its memory."""
    if dot and as_json:
        raise click.UsageError("give --dot or --json, not both")
    with killed_by_interrupt():
        settings, given = _assignments(values, "--value"), _assignments(sizes, "--size")
        program, plan, chosen = _planned(api.load(path), settings, given)
    if dot:
        from ..interop.dot import picture  # it imports NumPy, which `nnc --help` does not need

        click.echo(picture(program.definition, plan), nl=False)
    elif as_json:
        echo_json(_report(program, plan, chosen))
    else:
        echo_lines(_lines(_report(program, plan, chosen)))


def _assignments(texts: Sequence[str], option: str) -> dict[str, Any]:
    found = {}
    for text in texts:
        name, equals, value = text.rpartition("=")
        if not equals or name in found:
            raise api.ArgumentError(f"{option} takes NAME=VALUE, once for each name, not {text!r}")
        found[name] = read_numbers(value)
    return found


def _specialised(model: Any, values: Mapping[str, Any], shapes: Mapping[str, Any]) -> "Program":
    """The program of a loaded model, for these values and for inputs of these shapes."""
    specs = {
        name: api.TensorSpec(shape, model.inputs[name].dtype)
        for name, shape in shapes.items()
        if name in model.interface.inputs
    }
    try:
        program: Program = model.specialise(**specs | dict(values))
    except api.ArgumentError as error:
        raise api.ArgumentError(f"{error}; give it with --value NAME=LIST") from None
    return program


def _planned(
    model: Any, values: Mapping[str, Any], given: Mapping[str, Any]
) -> tuple["Program", "ProgramPlan", dict[str, int]]:
    _check_names(values, model.settings, "--value", "input that is a shape or axes")
    inputs = model.interface.inputs
    names = list(dict.fromkeys(names_in(tuple(spec.shape for spec in inputs.values()))))
    _check_names(given, names, "--size", "named dimension")
    for name, size in given.items():
        if not isinstance(size, int) or size < 0:
            raise api.ArgumentError(f"--size {name} must be a whole number from 0 up")

    def plan_with(default: int) -> tuple["Program", "ProgramPlan", dict[str, int]]:
        sizes: dict[Any, int] = dict.fromkeys(names, default) | dict(given)
        shapes = {name: substitute(spec.shape, sizes) for name, spec in inputs.items()}
        program = _specialised(model, values, shapes)
        return program, program.plan(shapes), sizes

    try:
        return plan_with(USUAL_SIZE)
    except api.ShapeError:
        return plan_with(1)  # a name that meets a fixed size can always be 1


def _check_names(given: Mapping[str, Any], known: Sequence[str], option: str, kind: str) -> None:
    for name in given:
        if name not in known:
            listed = ", ".join(map(repr, known)) or "none"
            raise api.ArgumentError(f"{option}: {name!r} is no {kind}; the model has: {listed}")


def _report(program: "Program", plan: "ProgramPlan", sizes: Mapping[str, int]) -> dict[str, Any]:
    nodes = program.definition.nodes
    return {
        "inputs": {name: str(spec) for name, spec in program.inputs.items()},
        "outputs": {name: str(spec) for name, spec in program.outputs.items()},
        "sizes": sizes,
        "nodes": len(nodes),
        "stages": [
            {
                "kind": stage.kind,
                "shape": stage.shape,
                "commands": [nodes[position].command.name for position in stage.nodes],
                "allocated_bytes": stage.allocated_bytes,
                "live_bytes": stage.live_bytes,
            }
            for stage in plan.stages
        ],
        "output_bytes": plan.output_bytes,
        "peak_bytes": plan.peak_bytes,
    }


def _lines(report: Mapping[str, Any]) -> Iterator[str]:
    rows = [("input", *entry) for entry in report["inputs"].items()]
    rows += [("output", *entry) for entry in report["outputs"].items()]
    rows += [("size", name, str(size)) for name, size in report["sizes"].items()]
    yield from table(rows)
    yield ""
    stages = [("stage", "kind", "shape", "new bytes", "live bytes", "commands")]
    for number, stage in enumerate(report["stages"], 1):
        shape = "-" if stage["shape"] is None else f"[{','.join(map(str, stage['shape']))}]"
        memory = f"{stage['allocated_bytes']:,}", f"{stage['live_bytes']:,}"
        stages.append((str(number), stage["kind"], shape, *memory, _counted(stage["commands"])))
    yield from table(stages)
    yield ""
    yield (
        f"nodes: {report['nodes']:,}, stages: {len(report['stages']):,}, "
        f"memory: {report['peak_bytes']:,} bytes at the peak, {report['output_bytes']:,} of outputs"
    )


def _counted(commands: Sequence[str]) -> str:
    counts = Counter(name.removesuffix("_forward") for name in commands)
    return ", ".join(name if n == 1 else f"{name} x{n}" for name, n in counts.items()) or "(copy)"

"""What `nnc run` does: read the operands, call the library, write or print the results."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .. import api
from ..registry.masks import mask_of
from .failures import killed_by_interrupt, unwound_by_termination
from .literals import is_none
from .options import find_command
from .output import echo_json, echo_lines
from .slots import assign, sort_call
from .tensors import read_operand, tensor_lines, tensor_report
from .writing import Destination, destinations, write_all


class Result(NamedTuple):
    """An output, and the file that it goes to. One with no file is printed."""

    name: str
    array: NDArray[Any]
    destination: Destination | None


class Files(NamedTuple):
    """The options that say where outputs go."""

    texts: Sequence[str]
    format: str | None
    as_json: bool

    def destinations(self, by_slot: Sequence[str | None]) -> list[Destination | None]:
        """The destination of each output slot, from its text."""
        paths = [None if text is None or is_none(text) else text for text in by_slot]
        return destinations(paths, self.format, self.as_json)


def run_command(
    name: str,
    backward: bool,
    operands: Sequence[str],
    files: Files,
    mask: str | None,
    params: Sequence[str],
    backend: str | None,
) -> list[Result]:
    """The results of a command: those that have a file, or all if none has."""
    command = find_command(name, backward)
    call = sort_call(command, operands, files.texts, mask, params)
    paths = files.destinations(call.outputs)
    inputs = list(map(read_operand, call.inputs))

    def execute(outputs: int | None) -> tuple[Any, ...]:
        with killed_by_interrupt():
            return api.execute(command, inputs, outputs, backend=backend, **call.params)

    wanted = mask_of(path is not None for path in paths)
    try:
        arrays = execute(wanted if files.texts else call.mask)
    except api.MaskError:
        # Some outputs come only with others, as db does with da: make all, and keep the wanted.
        if not files.texts:
            raise
        inputs = command.inputs.spread(inputs, call.arity)
        arrays = execute(None)
        if wanted & ~mask_of(array is not None for array in arrays):
            raise
    return _results(command.outputs.names(command.outputs.arity_for(len(arrays))), arrays, paths)


def run_model(path: str, operands: Sequence[str], files: Files) -> list[Result]:
    """The results of an ONNX model: those that have a file, or all if none has."""
    with killed_by_interrupt():
        program = api.load(path)
        specs, names = program.inputs, list(program.outputs)
        texts = assign(operands, list(specs), "input")
        paths = files.destinations(assign(files.texts, names, "output")) if files.texts else []
        inputs = {
            name: read_operand(text, spec.dtype)
            for (name, spec), text in zip(specs.items(), texts, strict=True)
            if text is not None and not is_none(text)
        }
        arrays = program(**inputs)
    return _results(names, [arrays[name] for name in names], paths)


def _results(
    names: Sequence[str], arrays: Sequence[Any], paths: Sequence[Destination | None]
) -> list[Result]:
    if not paths:
        pairs = zip(names, arrays, strict=True)
        return [Result(name, array, None) for name, array in pairs if array is not None]
    results = []
    for slot, path in enumerate(paths):
        if path is not None:
            if slot >= len(arrays) or arrays[slot] is None:
                raise api.TensorError(f"the call makes no tensor to write to {path.path}")
            results.append(Result(names[slot], arrays[slot], path))
    return results


def deliver(results: Sequence[Result], as_json: bool) -> None:
    """Write the results that have a file, and print the others."""
    with unwound_by_termination():
        write_all([(to, array) for _, array, to in results if to])
    if as_json:
        reports = {name: tensor_report(array, to and to.path) for name, array, to in results}
        echo_json({"outputs": reports})
        return
    for name, array, to in results:
        if to is None:
            echo_lines(tensor_lines(name, array))

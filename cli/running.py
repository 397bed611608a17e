"""What `nnc run` does: read the operands, call the library, write or print the results."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .. import api
from ..registry.masks import mask_of
from .failures import killed_by_interrupt, unwound_by_termination
from .literals import is_none
from .npy import write_npy
from .options import find_command
from .output import echo_json, echo_lines
from .slots import assign, sort_call
from .tensors import read_operand, tensor_lines, tensor_report


class Result(NamedTuple):
    """An output, and the file that it goes to. One with no file is printed."""

    name: str
    array: NDArray[Any]
    path: str | None


def run_command(
    name: str,
    backward: bool,
    operands: Sequence[str],
    files: Sequence[str],
    mask: str | None,
    params: Sequence[str],
    backend: str | None,
) -> list[Result]:
    """The results of a command: those that have a file, or all if none has."""
    command = find_command(name, backward)
    call = sort_call(command, operands, files, mask, params)
    paths = _paths(call.outputs)
    inputs = list(map(read_operand, call.inputs))

    def execute(outputs: int | None) -> tuple[Any, ...]:
        with killed_by_interrupt():
            return api.execute(command, inputs, outputs, backend=backend, **call.params)

    wanted = mask_of(path is not None for path in paths)
    try:
        arrays = execute(wanted if files else call.mask)
    except api.MaskError:
        # Some outputs come only with others, as db does with da: make all, and keep the wanted.
        if not files:
            raise
        inputs = command.inputs.spread(inputs, call.arity)
        arrays = execute(None)
        if wanted & ~mask_of(array is not None for array in arrays):
            raise
    return _results(command.outputs.names(command.outputs.arity_for(len(arrays))), arrays, paths)


def run_model(path: str, operands: Sequence[str], files: Sequence[str]) -> list[Result]:
    """The results of an ONNX model: those that have a file, or all if none has."""
    with killed_by_interrupt():
        program = api.load(path)
        specs, names = program.inputs, list(program.outputs)
        texts = assign(operands, list(specs), "input")
        paths = _paths(assign(files, names, "output")) if files else []
        inputs = {
            name: read_operand(text, spec.dtype)
            for (name, spec), text in zip(specs.items(), texts, strict=True)
            if text is not None and not is_none(text)
        }
        arrays = program(**inputs)
    return _results(names, [arrays[name] for name in names], paths)


def _paths(texts: Sequence[str | None]) -> list[str | None]:
    paths = [None if text is None or is_none(text) else text for text in texts]
    seen = set()
    for path in paths:
        if path == "":
            raise api.ArgumentError("-o needs the name of a file")
        if path is not None:
            if (real := os.path.realpath(path)) in seen:
                raise api.ArgumentError(f"two outputs would be written to {path}")
            seen.add(real)
    return paths


def _results(
    names: Sequence[str], arrays: Sequence[Any], paths: Sequence[str | None]
) -> list[Result]:
    if not paths:
        pairs = zip(names, arrays, strict=True)
        return [Result(name, array, None) for name, array in pairs if array is not None]
    results = []
    for slot, path in enumerate(paths):
        if path is not None:
            if slot >= len(arrays) or arrays[slot] is None:
                raise api.TensorError(f"the call makes no tensor to write to {path}")
            results.append(Result(names[slot], arrays[slot], path))
    return results


def deliver(results: Sequence[Result], as_json: bool) -> None:
    """Write the results that have a file, and print the others."""
    with unwound_by_termination():
        write_npy([(path, array) for _, array, path in results if path is not None])
    if as_json:
        echo_json({"outputs": {name: tensor_report(array, path) for name, array, path in results}})
        return
    for name, array, path in results:
        if path is None:
            echo_lines(tensor_lines(name, array))

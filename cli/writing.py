"""The files that `nnc run` writes: which format each gets, and writing all or none."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib.format import MAGIC_PREFIX
from numpy.typing import NDArray

from .. import api
from ..runtime.atomic import atomic_writes, is_stream, naming
from .npy import write_npy
from .output import json_text
from .tensors import tensor_report

STANDARD_OUTPUT = "-"


class Destination(NamedTuple):
    """Where an output goes."""

    path: str
    format: str


def _write_table(separator: str, stream: BinaryIO, array: NDArray[Any]) -> None:
    numbers = array.astype(np.uint8) if array.dtype == bool else array
    for row in numbers if array.ndim == 2 else numbers.reshape(-1, 1):
        stream.write(f"{separator.join(map(str, row))}\n".encode())


def _write_json(stream: BinaryIO, array: NDArray[Any]) -> None:
    stream.write(f"{json_text(tensor_report(array, None))}\n".encode())


_SEPARATORS = {"csv": ",", "tsv": "\t", "txt": " "}
_WRITERS: dict[str, Callable[[BinaryIO, NDArray[Any]], None]] = {
    "npy": write_npy,
    "json": _write_json,
    **{name: partial(_write_table, separator) for name, separator in _SEPARATORS.items()},
}


def destinations(
    paths: Sequence[str | None], chosen: str | None, reports: bool
) -> list[Destination | None]:
    """Each path with its format. `reports` says that standard output is taken by a report."""
    seen = {_identity(STANDARD_OUTPUT): "--json's report and an output"} if reports else {}
    for path in paths:
        if path == "":
            raise api.ArgumentError("-o needs the name of a file")
        if path is not None and (identity := _identity(path)) != _identity(os.devnull):
            if identity in seen:
                raise api.ArgumentError(f"{seen[identity]} would be written to {path}")
            seen[identity] = "two outputs"
    return [Destination(path, chosen or _format_of(path)) if path else None for path in paths]


def _identity(path: str) -> object:
    path = "/dev/stdout" if path == STANDARD_OUTPUT else path
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _format_of(path: str) -> str:
    extension = os.path.splitext(path)[1].lower()
    if extension[1:] in _WRITERS:
        return extension[1:]
    if _is_direct(path):
        return "npy"
    if os.path.exists(path):
        with open(path, "rb") as file:
            if file.read(len(MAGIC_PREFIX)) in (MAGIC_PREFIX, b""):  # mktemp makes empty files
                return "npy"
    elif not extension:
        return "npy"
    cause = f"nnc does not write {extension} files" if extension else "it is no .npy file"
    known = ", ".join(f".{name}" for name in _WRITERS)
    raise api.FormatError(f"{path}: {cause}; end the name in one of {known}, or give --format")


def write_all(outputs: Sequence[tuple[Destination, NDArray[Any]]]) -> None:
    """Write each array to its destination: all the files whole, or none."""
    for (path, kind), array in outputs:
        if kind == "npy" and array.dtype.name == "bfloat16":
            raise api.FormatError(f"{path}: .npy cannot hold bfloat16; .csv and .json can")
        if kind in _SEPARATORS and array.ndim > 2:
            raise api.FormatError(f"{path}: a table cannot hold shape {array.shape}; .json can")
    paths = [path for (path, _), _ in outputs if path != STANDARD_OUTPUT]
    with atomic_writes(paths) as files:
        streams = dict(zip(paths, files, strict=True))
        # What goes to a stream cannot be taken back, so it goes last.
        for (path, kind), array in sorted(outputs, key=lambda output: _is_direct(output[0].path)):
            stream = streams.get(path) or sys.stdout.buffer
            if kind == "npy" and stream.isatty():
                raise api.FormatError(f"{path}: it is a terminal; leave -o out, or give --format")
            with naming(path):
                _WRITERS[kind](stream, array)
                stream.flush()


def _is_direct(path: str) -> bool:
    return path == STANDARD_OUTPUT or is_stream(path)

"""Programs on disk, as ONNX files."""

import os
import stat
from importlib import import_module
from types import ModuleType

from ..graph.program import Program
from ..registry.catalog import DEFAULT, Registry
from ..registry.errors import Error, FormatError, LimitError
from ..registry.extras import needs_extra
from ..runtime.atomic import FilePath, atomic_write

MAX_FILE_BYTES = 2**31 - 1
"""The most that one Protocol Buffers message holds."""


def load(path: FilePath, *, registry: Registry = DEFAULT) -> Program:
    """The program in an ONNX file. What nnc cannot do with ONNX's exact meaning is refused.

    Args:
        path: The file. No other file is opened, and nothing in it is run as code.
        registry: Where to look for commands that the default registry lacks.
    """
    loader = _onnx_programs()
    try:
        program: Program = loader.program_from(_contents(path), registry)
    except Error as error:
        kind = type(error) if isinstance(error, LimitError | MemoryError) else FormatError
        raise kind(f"{os.fspath(path)}: {error}") from None
    return program


def save(program: Program, path: FilePath) -> None:
    """Write a program as an ONNX file, whole or not at all."""
    contents = _onnx_programs().contents_of(program)
    with atomic_write(path) as file:
        file.write(contents)


def check_file_size(size: int) -> None:
    """Refuse what only ONNX's external data could hold."""
    if size > MAX_FILE_BYTES:
        raise LimitError(f"{size:,} bytes are past the limit of 2 GiB for an ONNX file")


def _contents(path: FilePath) -> bytes:
    with open(os.fspath(path), "rb") as file:
        status = os.fstat(file.fileno())
        check_file_size(status.st_size)
        return file.read(status.st_size if stat.S_ISREG(status.st_mode) else MAX_FILE_BYTES)


def _onnx_programs() -> ModuleType:
    with needs_extra("onnx"):
        import_module("onnx")
    return import_module("nnc.interop.onnx.programs")

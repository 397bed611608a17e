"""Programs on disk, as ONNX files."""

import os
from types import ModuleType

from ..graph.program import Program
from ..registry.catalog import DEFAULT, Registry
from ..registry.errors import Error, FormatError, LimitError
from ..registry.extras import needs_extra
from ..registry.importing import import_module
from ..runtime.atomic import FilePath, atomic_write


def load(path: FilePath, *, registry: Registry = DEFAULT) -> Program:
    """The program in an ONNX file. What nnc cannot do with ONNX's exact meaning is refused.

    Args:
        path: The file. Nothing in it is run as code, and the only other files that are opened
            are those of its external data, inside its folder.
        registry: Where to look first for users' commands.
    """
    programs = _onnx_programs()
    try:
        program: Program = programs.read_program(os.fsdecode(path), registry)
    except Error as error:
        kind = type(error) if isinstance(error, LimitError | MemoryError) else FormatError
        raise kind(f"{os.fsdecode(path)}: {error}") from None
    return program


def save(program: Program, path: FilePath) -> None:
    """Write a program as an ONNX file, whole or not at all."""
    contents = _onnx_programs().contents_of(program)
    with atomic_write(path) as file:
        file.write(contents)


def _onnx_programs() -> ModuleType:
    with needs_extra("onnx"):
        import_module("onnx")
    return import_module("nnc.interop.onnx.programs")

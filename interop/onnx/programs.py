"""Programs from and to the bytes of an ONNX file."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ...graph.binding import as_array
from ...graph.machine import Machine
from ...graph.nodes import Computation
from ...graph.plans import ProgramPlan
from ...graph.program import Program
from ...registry.catalog import DEFAULT, Registry
from ...registry.errors import ArgumentError, DTypeError, ShapeError
from ...registry.specs import MAX_RANK, TensorSpec
from ..files import check_file_size
from .reader import Reader, parse
from .writer import model_of

VARIANTS_KEPT = 16

_Settings = tuple[tuple[str, tuple[int, ...]], ...]


def program_from(contents: bytes, registry: Registry = DEFAULT) -> Program:
    """The program that a file's bytes hold."""
    reader = Reader(parse(contents), registry)
    program = None if reader.optional or reader.setting_names else reader.program()
    return program or ProgramFamily(contents, registry, reader)


def contents_of(program: Program) -> bytes:
    """The bytes of a program's file."""
    if isinstance(program, ProgramFamily):
        return program.contents
    model = model_of(program.definition)
    check_file_size(model.ByteSize())
    contents: bytes = model.SerializeToString()
    return contents


class ProgramFamily(Program):
    """A model whose graph depends on the call.

    Some input is a shape or axes, or has an initializer that a call may override. Each choice gets
    a program of its own, and the latest `VARIANTS_KEPT` are kept.
    """

    def __init__(self, contents: bytes, registry: Registry, reader: Reader) -> None:
        Machine.__init__(self)  # the variants keep the plans
        self.contents = contents
        self._registry = registry
        self._inputs = reader.inputs | reader.optional
        self._outputs = reader.outputs
        self._optional = frozenset(reader.optional)
        self.settings = tuple(sorted(reader.setting_names))
        """The inputs that are a shape or axes."""
        self._variant = lru_cache(VARIANTS_KEPT)(partial(_variant, contents, registry))

    def __reduce__(self) -> tuple[Any, ...]:
        registry = () if self._registry is DEFAULT else (self._registry,)
        return program_from, (self.contents, *registry)

    def __call__(self, /, *positional: Any, **inputs: Any) -> dict[str, Any]:
        if positional:
            raise ArgumentError(f"a program takes its inputs by name: {', '.join(self._inputs)}")
        return self.specialise(**inputs)(**inputs)

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        """The spec of each input, by name. Those that have an initializer come last."""
        return dict(self._inputs)

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        """The spec of each output. One that depends on a shape or axes is as the file declares."""
        return dict(self._outputs)

    @property
    def definition(self) -> Computation:  # type: ignore[override]
        """That of a call that overrides nothing."""
        return self.specialise().definition

    def plan(self, shapes: Mapping[str, Any] | None = None) -> ProgramPlan:
        """The plan of a call that overrides nothing. `specialise` gives the program of another."""
        return self.specialise().plan(shapes)

    def specialise(self, /, **inputs: Any) -> Program:
        """The program for a call with these inputs. Only shapes and axes need their values."""
        settings = tuple(
            (name, self._integers(name, inputs))
            for name in self.settings
            if name in inputs or name not in self._optional
        )
        return self._variant(self._optional.intersection(inputs), settings)

    def _integers(self, name: str, inputs: Mapping[str, Any]) -> tuple[int, ...]:
        if name not in inputs:
            raise ArgumentError(f"the program needs input {name}, a shape or axes, for its plan")
        array = as_array(name, inputs[name], "int64")
        if array.dtype.name != "int64":
            raise DTypeError(f"input {name}: it is declared as int64, but was given {array.dtype}")
        if array.ndim != 1 or len(array) > MAX_RANK:
            raise ShapeError(
                f"input {name} has shape {array.shape}, "
                f"but a shape or axes is a list of at most {MAX_RANK} integers"
            )
        return tuple(array.tolist())


def _variant(
    contents: bytes, registry: Registry, overridden: frozenset[str], settings: _Settings
) -> Program:
    arrays = {name: np.array(integers, np.int64) for name, integers in settings}
    program = Reader(parse(contents), registry, overridden, arrays).program()
    assert program is not None  # every shape and all axes have values now
    return program

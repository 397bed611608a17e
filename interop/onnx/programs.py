"""Programs from and to ONNX files."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...graph.binding import as_array
from ...graph.machine import Machine
from ...graph.nodes import Computation, Value
from ...graph.plans import ProgramPlan
from ...graph.program import Program
from ...graph.symbols import Symbol
from ...registry.cache import BoundedCache
from ...registry.catalog import Registry
from ...registry.errors import ArgumentError, DTypeError, ShapeError
from ...registry.specs import TensorSpec
from ...runtime.tensors import Array
from .domain import Commands
from .reader import Choices, Reader
from .source import Source, read_source
from .values import check_file_size
from .writer import model_of

VARIANTS_KEPT = 64


class _Interface(NamedTuple):
    """What the first reading found out. `Reader` describes the fields."""

    inputs: dict[str, TensorSpec]
    optional: dict[str, TensorSpec]
    weights: tuple[str, ...]
    settings: tuple[str, ...]
    outputs: dict[str, TensorSpec]
    stored_names: dict[Value, str]


def read_program(path: str, registry: Registry) -> Program:
    """The program that a file holds."""
    source, commands = read_source(path), Commands(registry)
    reader = Reader(source, commands, Choices())
    interface = _Interface(
        reader.inputs,
        reader.optional,
        tuple(name for name in reader.weights if name not in reader.settings),
        tuple(name for name in reader.inputs | reader.optional if name in reader.settings),
        reader.outputs,
        reader.stored_names,
    )
    return Model(source, commands, interface, reader.computation())


def contents_of(program: Program) -> bytes:
    """The bytes of a program's file."""
    if not isinstance(program, Model):
        model = model_of(program.definition, {})
    elif program.is_one_graph:
        model = model_of(program.definition, program.interface.stored_names)
    else:
        model = program.source.whole_model()
    check_file_size(model.ByteSize())
    contents: bytes = model.SerializeToString()
    return contents


class Model(Program):
    """A loaded program. A call may replace any of its `weights`.

    A call that does, or that settles a shape on which the graph depends, runs a variant: the file
    read again with those choices. Variants share the stored tensors.
    """

    def __init__(
        self, source: Source, commands: Commands, interface: _Interface, usual: Computation | None
    ) -> None:
        self.source, self.interface = source, interface
        self._commands, self._usual = commands, usual
        self._replaceable = frozenset((*interface.weights, *interface.optional))
        self._variants: BoundedCache[object, list[Program]] = BoundedCache(VARIANTS_KEPT)
        if usual is None:
            Machine.__init__(self)  # with no names of its own, every call is a general one
        else:
            super().__init__(usual)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.source, self._commands, self.interface, self._usual)

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        """The spec of each input, by name. Those that have an initializer come last."""
        return self.interface.inputs | self.interface.optional

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        """The spec of each output. One that only a call can settle is as the file declares it."""
        return dict(self.interface.outputs)

    @property
    def weights(self) -> dict[str, Array]:
        """The float initializers by name, read-only. A call may pass others in their place."""
        return {name: self.source.initializers[name] for name in self.interface.weights}

    @property
    def settings(self) -> tuple[str, ...]:
        """The inputs whose values decide a shape or axes."""
        return self.interface.settings

    @property
    def is_one_graph(self) -> bool:
        """Whether `definition` says all that the file does."""
        return self._usual is not None and not self.interface.optional

    @property
    def definition(self) -> Computation:
        """That of a call that replaces nothing."""
        return self._usual or self.specialise().definition

    @definition.setter
    def definition(self, usual: Computation) -> None:
        self._usual = usual

    def plan(self, shapes: Mapping[str, Any] | None = None) -> ProgramPlan:
        """How a call with these shapes runs. `specialise` takes the values of shapes and axes."""
        declared = self.inputs
        specs = {
            n: TensorSpec(s, declared[n].dtype) for n, s in (shapes or {}).items() if n in declared
        }
        return Program.plan(self.specialise(**specs), shapes)

    def specialise(self, /, **inputs: Any) -> Program:
        """The program for a call with these inputs. Only shapes and axes need their values."""
        given = self._replaceable.intersection(inputs)
        settings = {
            name: self._setting(name, inputs)
            for name in self.settings
            if name in inputs or name not in self.source.initializers
        }
        if self._usual is not None and not given:
            return self
        program = self._variant(Choices(given, settings))
        if program is None:
            program = self._variant(Choices(given, settings, self._sizes(inputs)))
        if program is None:
            needed = ", ".join(name for name in self.interface.inputs if name not in inputs)
            if needed:
                raise ArgumentError(f"the program needs input {needed}, for the sizes of its plan")
            raise ShapeError("the model's graph depends on its inputs' sizes, so names will not do")
        return program

    def _call_in_general(self, inputs: dict[str, Any]) -> Any:
        if self._usual is not None and self._replaceable.isdisjoint(inputs):
            return super()._call_in_general(inputs)
        return self.specialise(**inputs)(**inputs)

    def _variant(self, choices: Choices) -> Program | None:
        values = [(name, x.shape, x.tobytes()) for name, x in choices.settings.items()]
        key = choices.given, *values, *choices.sizes.items()
        found = self._variants.get(key)
        if found is None:
            computation = Reader(self.source, self._commands, choices).computation()
            found = [Program(computation)] if computation else []
            self._variants.keep(key, found)
        return found[0] if found else None

    def _setting(self, name: str, inputs: Mapping[str, Any]) -> Array:
        if name not in inputs or isinstance(inputs[name], Symbol | TensorSpec):
            raise ArgumentError(f"the program needs input {name}, a shape or axes, for its plan")
        declared = self.inputs[name]
        array = as_array(name, inputs[name], declared.dtype)
        if array.dtype.name != declared.dtype:
            raise DTypeError(
                f"input {name}: it is declared as {declared.dtype}, but was given {array.dtype}"
            )
        if array.ndim != len(declared.shape):
            raise ShapeError(f"input {name} has shape {array.shape}, but needs {declared.shape}")
        return np.array(array, array.dtype.name)

    def _sizes(self, inputs: Mapping[str, Any]) -> dict[str, int]:
        """The size that these inputs give to each name. The variant's own call checks them."""
        sizes: dict[str, int] = {}
        for name, spec in self.inputs.items():
            tensor = inputs.get(name, self.source.initializers.get(name))
            if tensor is None:
                continue
            shape = (
                tensor if hasattr(tensor, "shape") else as_array(name, tensor, spec.dtype)
            ).shape
            if len(shape) != len(spec.shape):
                raise ShapeError(
                    f"input {name}: it is declared with shape {spec.shape}, but was given {shape}"
                )
            for dimension, size in zip(spec.shape, shape, strict=True):
                if isinstance(dimension, str) and isinstance(size, int):
                    sizes.setdefault(dimension, size)
        return sizes

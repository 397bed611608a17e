"""A compiled graph."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..registry.errors import ArgumentError
from ..registry.hooks import hook
from ..registry.specs import TensorSpec
from ..runtime.labelled import without_labels
from .binding import as_array, as_number, check_names
from .compiling import compile_computation, optimize
from .devices import device_for
from .machine import Executable, Machine, called_directly
from .nodes import MAX_NODES, Computation
from .passes.specialize import specialize
from .plans import ProgramPlan, describe

MOST_PLANS = 1024
_MOST_PLANNED_NODES = 2 * MAX_NODES


@called_directly
class Program(Machine):
    """Call it with a tensor for each input, by name, to get a dict of the outputs.

    The first call with each set of input shapes makes a plan, which later calls reuse. Threads may
    call one program at once. Dask arrays give lazy Dask arrays, and symbols give symbols.
    """

    def __init__(self, definition: Computation) -> None:
        most_plans = min(MOST_PLANS, _MOST_PLANNED_NODES // max(len(definition.nodes), 1))
        inputs = {name: definition.specs[value] for name, value in definition.inputs.items()}
        super().__init__(inputs, definition.outputs, most_plans)
        self.definition = definition
        for constant in definition.constants.values():
            if isinstance(constant, np.ndarray):
                constant.flags.writeable = False  # unpickling forgets it

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name}: {spec}" for name, spec in side.items())
            for side in (self.inputs, self.outputs)
        )
        return f"<Program({inputs}) -> ({outputs})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.definition,)

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        """The spec of each input, by name. A call may leave out one that no output needs."""
        return {name: self.definition.specs[v] for name, v in self.definition.inputs.items()}

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        """The spec of each output, by name."""
        return {name: self.definition.specs[v] for name, v in self.definition.outputs.items()}

    def plan(self, shapes: Mapping[str, Any] | None = None) -> ProgramPlan:
        """How a call runs, given the shape of each input that has a named dimension."""
        declared, given = self.inputs, dict(shapes or {})
        for name in self.definition.needed_inputs:
            given.setdefault(name, declared[name].shape)
        check_names(self.definition, given)
        specs = {name: TensorSpec(shape, declared[name].dtype) for name, shape in given.items()}
        sized = specialize(self.definition, specs)
        return describe(sized, optimize(sized, device_for(specs.values())))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the program as an ONNX file, whole or not at all."""
        hook("save_program")(self, path)

    def _run_in_general(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        names = self.inputs
        if len(inputs) != len(names):
            raise ArgumentError(f"run takes one operand for each input: {', '.join(names)}")
        given = {name: x for name, x in zip(names, inputs, strict=True) if x is not None}
        return tuple(self(**given).values())

    def _call_in_general(self, inputs: dict[str, Any]) -> Any:
        check_names(self.definition, inputs)
        inputs = {name: without_labels(operand) for name, operand in inputs.items()}
        for operand in inputs.values():
            if hasattr(type(operand), "__nnc_symbol__"):
                return operand.graph.include(self.definition, inputs)
        if any(hasattr(type(operand), "__dask_graph__") for operand in inputs.values()):
            return hook("run_on_dask")(self, inputs)
        operands: list[Any] = []
        for name, value in self.definition.inputs.items():
            spec = self.definition.specs[value]
            convert = as_number if spec.weak else as_array
            operands.append(convert(name, inputs[name], spec.dtype) if name in inputs else None)
        return self._run_by_name(operands)

    def _executable(self, operands: tuple[Any, ...]) -> Executable:
        named = zip(self.definition.inputs, operands, strict=True)
        return compile_computation(self.definition, {name: x for name, x in named if x is not None})

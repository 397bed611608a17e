"""A compiled graph."""

import os
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from ..registry.specs import TensorSpec
from ..runtime.labelled import without_labels
from ..runtime.tensors import Array
from .binding import as_array, check_names, sized_specs
from .collector import collector_paused
from .compiling import Compilation
from .machine import Executable, Machine, called_directly
from .nodes import MAX_NODES, Computation
from .plans import ProgramPlan

MOST_PLANS = 64
_MOST_PLANNED_NODES = 2 * MAX_NODES


@called_directly
class Program(Machine):
    """Call it with a tensor for each input, by name, to get a dict of the outputs.

    The first call with each set of input shapes makes a plan, which later calls reuse. Threads may
    call one program at once. Dask arrays give lazy Dask arrays.
    """

    def __init__(self, definition: Computation) -> None:
        most_plans = min(MOST_PLANS, _MOST_PLANNED_NODES // max(len(definition.nodes), 1))
        super().__init__(definition.inputs, most_plans)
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

    @collector_paused()
    def plan(self, shapes: Mapping[str, Any] | None = None) -> ProgramPlan:
        """How a call runs, given the shape of each input that has a named dimension."""
        declared, given = self.inputs, dict(shapes or {})
        for name in self.definition.needed_inputs:
            given.setdefault(name, declared[name].shape)
        check_names(self.definition, given)
        specs = {name: TensorSpec(shape, declared[name].dtype) for name, shape in given.items()}
        return Compilation(self.definition, sized_specs(self.definition, specs)).plan()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the program as an ONNX file, whole or not at all."""
        import_module("nnc.interop.files").save(self, path)

    def _call_in_general(self, inputs: dict[str, Any]) -> Any:
        inputs = {name: without_labels(operand) for name, operand in inputs.items()}
        if any(hasattr(type(operand), "__dask_graph__") for operand in inputs.values()):
            return import_module("nnc.interop.dask").run_program(self, inputs)
        check_names(self.definition, inputs)
        specs = self.definition.specs
        return self._run(
            [
                as_array(name, inputs[name], specs[value].dtype) if name in inputs else None
                for name, value in self.definition.inputs.items()
            ]
        )

    @collector_paused()
    def _executable(self, arrays: list[Array | None]) -> Executable:
        named = zip(self.definition.inputs, arrays, strict=True)
        sized = sized_specs(self.definition, {name: a for name, a in named if a is not None})
        return Compilation(self.definition, sized).executable()

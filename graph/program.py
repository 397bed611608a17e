"""A compiled graph."""

import os
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from nnc.graph.nodes import Definition
from nnc.graph.plans import ProgramPlan
from nnc.registry.specs import TensorSpec
from nnc.runtime.dispatch import execute


class Program:
    """Call it with a tensor for each input, by name, to get a dict of the outputs.

    A call with a Dask array goes to `nnc.graph.lazy.run_program(program, inputs: dict)`.
    """

    def __init__(self, definition: Definition) -> None:
        self.definition = definition

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        """The spec of each input, by name."""
        return {name: self.definition.specs[v] for name, v in self.definition.inputs.items()}

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        """The spec of each output, by name."""
        return {name: self.definition.specs[v] for name, v in self.definition.outputs.items()}

    def __call__(self, /, **inputs: Any) -> dict[str, Any]:
        definition = self.definition
        held: dict[int, Any] = {0: None, **definition.constants}
        held.update({value: inputs[name] for name, value in definition.inputs.items()})
        for operation, operands, outputs in definition.nodes:
            tensors = [held[value] for value in operands]
            made = execute(operation.command, tensors, operation.output_mask, **operation.params)
            held.update(zip(outputs, made, strict=True))
        return {name: execute("ewsum", [held[v]])[0] for name, v in definition.outputs.items()}

    def plan(self, shapes: Mapping[str, Any] | None = None) -> ProgramPlan:
        """How a call runs, given the shape of each input that has a named dimension."""
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the program as an ONNX file, whole or not at all."""
        import_module("nnc.graph.files").save(self, path)

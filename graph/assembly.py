"""Turns a computation that has been through the passes into instructions on registers."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..runtime.prepared import Prepared, Result
from ..runtime.runners import Runner
from ..runtime.scalars import NumberConverter
from ..runtime.tensors import NUMPY_DTYPES
from .devices import Device
from .instructions import ConvertNumber, Instruction, RunKernel, TakeView
from .machine import Executable
from .nodes import ABSENT, Computation, Node, Operation, Value
from .operations import Conversion, Fused, Sized, View, sizes_of
from .passes.memory import last_uses


def executable_of(computation: Computation, device: Device, outputs_given: bool) -> Executable:
    """The first registers hold the inputs. Those of the outputs are filled too, if `given`."""
    assembler = _Assembler(computation, device, outputs_given)
    nodes = zip(computation.nodes, last_uses(computation), strict=True)
    instructions = [assembler.instruction(node, dying) for node, dying in nodes]
    outputs = [assembler.register(value) for value in computation.outputs.values()]
    executable = Executable(assembler.initial, len(computation.inputs), instructions, outputs)
    executable.only_runner = assembler.only_runner()
    return executable


class _Assembler:
    def __init__(self, computation: Computation, device: Device, outputs_given: bool) -> None:
        self.initial: list[Any] = [None] * len(computation.inputs)
        """What each register holds when a call starts."""
        self._computation = computation
        self._device = device
        self._registers = {value: i for i, value in enumerate(computation.inputs.values())}
        self._registers[ABSENT] = -1
        self._runners: dict[Operation, Runner] = {}
        self._places = dict(computation.overwrites)
        """For a result that is not allocated, the value whose register has its memory."""
        if outputs_given:
            self._places.update({value: value for value in computation.outputs.values()})

    def register(self, value: Value) -> int:
        if value not in self._registers:
            self._registers[value] = self._holding(self._computation.constants.get(value))
        return self._registers[value]

    def _holding(self, constant: Any) -> int:
        self.initial.append(constant)
        return len(self.initial) - 1

    def instruction(self, node: Node, dying: Sequence[Value]) -> Instruction:
        operation = node.operation
        writes = [self.register(value) for value in node.outputs]
        frees = [self.register(value) for value in dying]
        blamed = None if isinstance(operation, Fused) else operation.command
        if isinstance(operation, Conversion):
            converter = NumberConverter(operation.dtype, operation.label)
            return ConvertNumber(converter, self.register(node.inputs[0]), writes, frees, blamed)
        reuses = any(value in self._places for value in node.outputs)
        kernel = RunKernel(self._prepared(node), reuses, writes, frees, blamed)
        if isinstance(operation, View):
            shape = self._computation.specs[node.outputs[0]].shape
            source = self.register(node.inputs[0])
            return TakeView(operation.command.view, operation.params, source, shape, kernel)
        return kernel

    def _prepared(self, node: Node) -> Prepared:
        operation = node.operation
        if operation not in self._runners:
            self._runners[operation] = self._device.runner(node, self._computation)
        positions = [self.register(value) for value in node.inputs]
        if isinstance(operation, Sized):
            # A slot that is not read holds a spec, and float parameters follow the slots.
            for slot, spec in enumerate(operation.call.inputs):
                if spec and not node.inputs[slot]:
                    positions[slot] = self._holding(spec)
            numbers = [operation.params[name] for name in operation.command.number_params]
            positions += [self._holding(np.array(n)) if type(n) is float else -1 for n in numbers]
        return Prepared(
            self._runners[operation],
            positions,
            [slot for slot, value in enumerate(node.inputs) if value],
            (),
            [self._result(value) for value in node.outputs],
            separate=_already_apart,
            may_reuse=_already_allowed,
        )

    def _result(self, value: Value) -> Result | int | None:
        if not value:
            return None
        if value in self._places:
            return self.register(self._places[value])
        spec = self._computation.specs[value]
        return Result(spec.shape, NUMPY_DTYPES[spec.dtype])

    def only_runner(self) -> Runner | None:
        """The runner of a program that is one sweep over its inputs, whatever their size."""
        computation = self._computation
        only, *others = [n for n in computation.nodes if not isinstance(n.operation, Conversion)]
        if others or not isinstance(only.operation, Fused):
            return None
        # With fewer elements, broadcasts and reductions have become mere copies.
        plain = math.prod(only.operation.extent) > 1 and not any(
            sizes_of(computation.specs[value]) for value in computation.constants
        )
        return self._runners[only.operation] if plain else None


def _already_apart(_inputs: Any, _outputs: Any) -> None:
    """The memory plan has seen to it that a result overlaps only what it may."""


def _already_allowed(_output: int, _input: int) -> bool:
    return True


def may_reuse(
    computation: Computation,
    device: Device,
    input_slots: Sequence[int],
    output_slots: Sequence[int],
) -> Callable[[int, int], bool]:
    """Whether the output in one slot may be the very tensor of the input in another."""
    inputs = dict(zip(input_slots, computation.inputs.values(), strict=True))
    outputs = dict(zip(output_slots, computation.outputs.values(), strict=True))
    nodes = computation.nodes
    bases = {value: value for value in inputs.values()}
    """For each input and each view of one, that input."""
    last_reader: dict[Value, int] = {}
    writer: dict[Value, int] = {}
    for position, node in enumerate(nodes):
        last_reader.update({bases[value]: position for value in node.inputs if value in bases})
        writer.update(dict.fromkeys(node.outputs, position))
        if isinstance(node.operation, View) and node.inputs[0] in bases:
            bases[node.outputs[0]] = bases[node.inputs[0]]

    @cache
    def allowed(output_slot: int, input_slot: int) -> bool:
        if output_slot not in outputs or input_slot not in inputs:
            return True
        result, operand = outputs[output_slot], inputs[input_slot]
        if last_reader.get(operand, -1) != writer[result]:
            return last_reader.get(operand, -1) < writer[result]
        node = nodes[writer[result]]
        reusable = device.reusable_inputs(node)(node.outputs.index(result))
        return all(
            value == operand and reusable >> slot & 1
            for slot, value in enumerate(node.inputs)
            if bases.get(value) == operand
        )

    return allowed

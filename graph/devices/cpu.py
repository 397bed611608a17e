"""Compiles graphs for the CPU: formulas fuse, and run as programs over blocks."""

from collections.abc import Callable, Sequence
from functools import partial

from ...registry.calls import Call
from ...registry.masks import mask_of
from ...registry.specs import TensorSpec
from ...runtime.cpu.formula import FormulaKernel
from ...runtime.cpu.levels import CPU
from ...runtime.kernels import Epilogue, TailoredKernel
from ...runtime.prepare import kernel_for
from ...runtime.runners import Runner
from ..nodes import Computation, Node
from ..operations import Fused, Rows, Sized, Sweep, Tailored
from .cpu_rows import reusable_by_rows, row_runner, runs_by_rows
from .cpu_sweeps import fused_listing, fused_runner, sweeps_of


class Cpu:
    """The `Device` for NumPy arrays."""

    def sweeps(self, operation: Sized) -> Sequence[Sweep]:
        """A formula has one sweep for each set of axes that some output is reduced over."""
        call = operation.call
        kernel = kernel_for(call) if call.command.backends_by_name else None
        if not isinstance(kernel, FormulaKernel) or kernel.target != CPU:
            return []
        return sweeps_of(kernel, operation)

    def runs_by_rows(self, operation: Fused, rows: int) -> bool:
        """Whether a fused pass, cut into this many rows, can be a member of a `Rows` node."""
        return runs_by_rows(operation, rows)

    def tailors(self, operation: Sized) -> bool:
        """Whether an operation's kernel can be `Tailored`."""
        call = operation.call
        return bool(call.command.backends_by_name) and isinstance(kernel_for(call), TailoredKernel)

    def takes_epilogue(self, kernel: Node, tensors: Sequence[TensorSpec]) -> bool:
        """Whether such a kernel can run an epilogue that has these other inputs and outputs."""
        assert isinstance(kernel.operation, Sized)
        call = kernel.operation.call
        return _tailored_kernel(call).takes_epilogue(call, tensors)

    def runner(self, node: Node, computation: Computation) -> Runner:
        """The runner of a fused node, or of one that its kernel runs."""
        operation = node.operation
        if isinstance(operation, Tailored):
            return _tailored_runner(operation, computation)
        if isinstance(operation, Sized):
            return kernel_for(operation.call).prepare(operation.call, operation.reads)
        if isinstance(operation, Rows):
            return row_runner(node, computation, self.runner)
        return fused_runner(node, computation)

    def reusable_inputs(self, node: Node) -> Callable[[int], int]:
        """For each output slot, the mask of the inputs that it may overwrite."""
        operation = node.operation
        if isinstance(operation, Tailored) and operation.epilogue:
            return lambda _: 0
        if isinstance(operation, Sized):
            return partial(kernel_for(operation.call).reusable_inputs, operation.call)
        if isinstance(operation, Rows):
            return reusable_by_rows(node)
        assert isinstance(operation, Fused)
        misaligned = {
            inputs[0]
            for sweep, inputs, _ in operation.members
            if isinstance(sweep, Sweep) and sweep.missing_axes
        }
        mask = 0 if operation.reduction else mask_of(v not in misaligned for v in node.inputs)
        return lambda _: mask


def _tailored_kernel(call: Call) -> TailoredKernel:
    kernel = kernel_for(call)
    assert isinstance(kernel, TailoredKernel)
    return kernel


def _tailored_runner(operation: Tailored, computation: Computation) -> Runner:
    call, node, epilogue = operation.call, operation.epilogue, None
    if node:
        inputs, outputs = (
            [computation.specs[v] for v in side] for side in (node.inputs, node.outputs)
        )
        epilogue = Epilogue(fused_listing(node, computation), inputs[1:], outputs)
    return _tailored_kernel(call).tailor(call, operation.reads, operation.constants, epilogue)

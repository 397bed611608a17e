"""The scatters and their gradients."""

import math
from typing import Any

import numpy as np

from nnc.commands.scatter.rows import LOOPS, PIECE, check_indices, dense_indices, scatter_in_place
from nnc.registry.calls import Call
from nnc.registry.shapes import pad_shape
from nnc.runtime.buffers import empty
from nnc.runtime.copying import copy_into, sum_into
from nnc.runtime.kernels import Builds, Kernel
from nnc.runtime.levels import Target
from nnc.runtime.runners import PythonRunner, Runner
from nnc.runtime.steps import HALVES
from nnc.runtime.tensors import Array


class _Scatter(Kernel):
    def __init__(self, operation: str, target: Target) -> None:
        self.operation = operation
        self.target = target

    def prepare(self, call: Call, reads: int) -> Runner:
        original, indices, updates = map(call.inputs.required, range(3))
        fits_loops = (
            call.input_dtypes()[2] == original.dtype
            and (original.dtype not in HALVES or self.operation == "replace")
            and indices.dtype in ("int32", "int64")
            and updates.shape in (original.shape[1:], indices.shape + original.shape[1:])
        )
        return PythonRunner(self._direct() if fits_loops else self._in_pieces, 3, 1, {})

    def _direct(self) -> Any:
        """Hands dense arrays straight to the loops."""
        loops, target = self.target.load(LOOPS), self.target
        is_dense, within, scatter = loops.is_dense, loops.within, loops.scatter
        operation = loops.OPERATIONS[self.operation]

        def run(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
            (original, indices, updates), (y,) = inputs, outputs
            dense = is_dense(y) and is_dense(indices) and is_dense(updates)
            if not (dense and within(indices, len(y))):
                return self._in_pieces(inputs, outputs)
            if y is not original:
                copy_into(y, original, target)
            scatter(operation, y, indices, updates, target.threaded)

        return run

    def _in_pieces(self, inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
        original, indices, updates, y = map(np.asarray, (*inputs, *outputs))
        check_indices(indices, len(y), self.target)
        if y is not original:
            copy_into(y, original, self.target)
        scatter_in_place(self.operation, y, indices, updates, self.target)


class _ScatterGradient:
    def __init__(self, operation: str, target: Target) -> None:
        self.operation = operation
        self.target = target

    def __call__(self, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
        g, indices = np.asarray(inputs[0]), np.asarray(inputs[2])
        dtarget, _, dupdates = (None if y is None else np.asarray(y) for y in outputs)
        check_indices(indices, len(g), self.target)
        if dupdates is not None:
            losers = self._losers(indices, len(g)) if self.operation == "replace" else None
            shape = pad_shape(dupdates.shape, indices.ndim + g.ndim - 1)
            self._gather(dupdates.reshape(shape), g, indices, losers)
        if dtarget is not None:
            copy_into(dtarget, g, self.target)
            if self.operation == "replace":
                scatter_in_place("replace", dtarget, indices, np.zeros(()), self.target)

    def _losers(self, indices: Array, rows: int) -> Array:
        """Which updates a later one overwrites."""
        order = np.arange(indices.size).reshape(indices.shape)
        last = empty((rows,), "int64")
        scatter_in_place("replace", last, indices, order, self.target)
        return np.asarray(last.take(dense_indices(indices, self.target)) != order)

    def _gather(self, output: Array, g: Array, indices: Array, losers: Array | None) -> None:
        """Write g[indices] summed down to `output`, by halves until they are small."""
        axis = next((axis for axis, size in enumerate(indices.shape) if size > 1), None)
        if axis is None or indices.size * math.prod(g.shape[1:]) <= PIECE:
            rows = g[dense_indices(indices, self.target), ...]
            if self.operation == "subtract":
                rows = np.asarray(np.negative(rows))
            if losers is not None:
                rows = np.array(rows) if not indices.ndim else rows
                rows[losers] = 0
            sum_into(output, rows, self.target)
            return
        middle = indices.shape[axis] // 2
        summed = output.shape[axis] == 1
        totals = empty((2, *output.shape), "float64") if summed else None
        for number, half in enumerate((slice(middle), slice(middle, None))):
            part = (*[slice(None)] * axis, half)
            into = output[part] if totals is None else totals[number]
            self._gather(into, g, indices[part], None if losers is None else losers[part])
        if totals is not None:
            sum_into(output, totals, self.target)


scatter_update_forward = Builds(_Scatter, "replace")
scatter_add_forward = Builds(_Scatter, "add")
scatter_sub_forward = Builds(_Scatter, "subtract")
scatter_mul_forward = Builds(_Scatter, "multiply")
scatter_div_forward = Builds(_Scatter, "divide")
scatter_update_backward = Builds(_ScatterGradient, "replace")
scatter_add_backward = Builds(_ScatterGradient, "add")
scatter_sub_backward = Builds(_ScatterGradient, "subtract")

"""The scatters and their gradients."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...registry.calls import Call
from ...registry.catalog import builtin
from ...registry.specs import Shape
from ...runtime.cpu.buffers import empty
from ...runtime.cpu.copying import as_dense, copier, copy_into
from ...runtime.cpu.levels import Target
from ...runtime.dispatch import execute
from ...runtime.kernels import Builds, Kernel
from ...runtime.runners import PythonRunner, Runner
from ...runtime.tensors import NUMPY_DTYPES, Array
from . import chains
from .rows import (
    LOOPS,
    PIECE,
    check_indices,
    dense_indices,
    scatter_in_place,
    working_type,
)


def _size(shape: Shape) -> int:
    return math.prod(map(int, shape))


class _Scatter(Kernel):
    def __init__(self, operation: str, target: Target) -> None:
        self.operation = operation
        self.target = target

    def prepare(self, call: Call, reads: int) -> Runner:
        in_pieces = PythonRunner(self._in_pieces, 3, 1, {})
        original, indices, updates = (call.inputs.required(slot) for slot in range(3))
        dtype, update_type = original.dtype, str(call.input_dtypes()[2])
        working = working_type(self.operation, dtype, update_type)
        all_rows = indices.shape + original.shape[1:]
        converts = not working == dtype == update_type
        if (
            indices.dtype not in ("int32", "int64")
            or updates.shape not in (original.shape[1:], all_rows)
            or (converts and max(_size(original.shape), _size(all_rows)) > PIECE)
        ):
            return in_pieces
        loops = self.target.load(LOOPS)
        at_once: Runner = loops.Scatter(
            loops.OPERATIONS[self.operation],
            NUMPY_DTYPES[working],
            self.target.threaded,
            load=copier(dtype, working, self.target),
            convert=copier(update_type, working, self.target) if update_type != working else None,
            store=copier(working, dtype, self.target) if dtype != working else None,
            otherwise=in_pieces,
        )
        return at_once

    def _in_pieces(self, inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
        (original, indices, updates), (y,) = inputs, outputs
        check_indices(indices, len(y), self.target)
        if y is not original:
            copy_into(y, original, self.target)
        scatter_in_place(self.operation, y, indices, updates, self.target)


class _ScatterGradient:
    def __init__(self, operation: str, target: Target) -> None:
        self.operation = operation
        self.target = target

    def __call__(self, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
        g, indices = inputs[0], inputs[2]
        dtarget, _, dupdates = outputs
        check_indices(indices, len(g), self.target)
        if dupdates is not None:
            losers = self._losers(indices, len(g)) if self.operation == "replace" else None
            shape = (1,) * (indices.ndim + g.ndim - 1 - dupdates.ndim) + dupdates.shape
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
            if losers is not None:
                rows = np.array(rows) if not indices.ndim else rows
                rows[losers] = 0
            _sum(output, rows, self.target, negate=self.operation == "subtract")
            return
        middle = indices.shape[axis] // 2
        totals = output
        if output.shape[axis] == 1:
            totals = empty((*output.shape[:axis], 2, *output.shape[axis + 1 :]), "float64")
        cut = middle if totals is output else 1
        for half, into in ((slice(middle), slice(cut)), (slice(middle, None), slice(cut, None))):
            before = [slice(None)] * axis
            part = (*before, half)
            lost = None if losers is None else losers[part]
            self._gather(totals[(*before, into)], g, indices[part], lost)
        if totals is not output:
            _sum(output, totals, self.target)


def _sum(output: Array, terms: Array, target: Target, negate: bool = False) -> None:
    """A broadcast operand's gradient is just that sum."""
    command = builtin("ewneg_backward" if negate else "ewsum_backward")
    execute(command, [terms], [output], backend="cpu" if target.threaded else "cpu_ref")


class _Touched:
    """The rows that some indices name, for walks that take float64 copies of those alone."""

    def __init__(self, indices: Array, whole: Array, target: Target) -> None:
        check_indices(indices, len(whole), target)
        named = as_dense(indices, "int64", target).ravel() % max(len(whole), 1)
        self.numbers, self.rows = np.unique(named, return_inverse=True)
        self.shape = indices.shape + whole.shape[1:]
        self.width = math.prod(whole.shape[1:])
        self.target = target

    def of(self, whole: Array) -> Array:
        """A line for each of these rows."""
        rows = as_dense(whole[self.numbers], "float64", self.target)
        return rows.reshape(len(rows), self.width)

    def each(self, updates: Array) -> Array:
        """A line for each index."""
        return copy_into(empty(self.shape, "float64"), updates, self.target)


def _factor_gradients(divides: bool, target: Target) -> Callable[..., None]:
    def kernel(inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
        (g, original, indices, updates, _), (dtarget, _, dupdates) = inputs, outputs
        touched = _Touched(indices, g, target)
        seeds, factors = touched.of(g), touched.each(updates)
        starts = None if dupdates is None else touched.of(original)
        chains.gradients(divides, seeds, starts, touched.rows, factors)
        if dupdates is not None:
            _sum(dupdates, factors, target)
        if dtarget is not None:
            rows = seeds.reshape(len(seeds), *g.shape[1:])
            copy_into(dtarget, g, target)
            scatter_in_place("replace", dtarget, touched.numbers, rows, target)

    return kernel


def _scan(target: Target) -> Callable[..., None]:
    def kernel(inputs: tuple[Any, ...], outputs: tuple[Any, ...], reverse: bool) -> None:
        start, indices, factors, terms = inputs
        touched = _Touched(indices, start, target)
        states = empty(touched.shape, "float64")
        factors, terms = touched.each(factors), touched.each(terms)
        chains.scan(touched.of(start), touched.rows, factors, terms, states, reverse)
        copy_into(outputs[0], states, target)

    return kernel


scatter_update_forward = Builds(_Scatter, "replace")
scatter_add_forward = Builds(_Scatter, "add")
scatter_sub_forward = Builds(_Scatter, "subtract")
scatter_mul_forward = Builds(_Scatter, "multiply")
scatter_div_forward = Builds(_Scatter, "divide")
scatter_update_backward = Builds(_ScatterGradient, "replace")
scatter_add_backward = Builds(_ScatterGradient, "add")
scatter_sub_backward = Builds(_ScatterGradient, "subtract")
scatter_mul_backward = Builds(_factor_gradients, False)
scatter_div_backward = Builds(_factor_gradients, True)
scatter_scan_forward = Builds(_scan)

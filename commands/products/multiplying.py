"""The kernels of the matrix product."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...registry.calls import Call
from ...registry.dtypes import HALVES
from ...registry.specs import Shape
from ...runtime.cpu.copying import as_dense, copy_into
from ...runtime.cpu.levels import CPU
from ...runtime.kernels import Builds, Epilogue
from ...runtime.runners import Runner
from ...runtime.tensors import dtype_of
from .contraction import Contraction
from .kernels import ContractionKernel, operand_types


def _place(shape: Shape, axis: int) -> tuple[int, int] | None:
    """Where an array has an axis that is counted from the end, unless it is broadcast along it."""
    return (len(shape) + axis, 1) if -axis <= len(shape) and shape[axis] != 1 else None


def _axes(a: Shape, w: Shape, y: Shape, others: Sequence[Shape]) -> list[Any]:
    """A batch axis that only one factor has joins its rows or columns. `others` broadcast to y."""
    has_rows, has_columns = len(a) > 1, len(w) > 1
    matrix_rank = has_rows + has_columns
    factors = [
        (_place(a, axis - 2), _place(w, axis - 2)) for axis in range(matrix_rank - len(y), 0)
    ]
    factors += [(_place(a, -2), None)] * has_rows + [(None, _place(w, -1))] * has_columns
    axes: list[Any] = []
    for axis, (in_a, in_w) in enumerate(factors, -len(y)):
        role = "batch" if in_a and in_w else "rows" if in_a else "columns"
        axes.append((role, y[axis], [in_a, in_w, *(_place(shape, axis) for shape in others)]))
    terms = [_place(a, -1), _place(w, -1 - has_columns), *[None] * len(others)]
    return [*axes, ("depth", a[-1], terms)]


class MatrixProduct(ContractionKernel):
    """nnc's own product."""

    def tailor(self, call: Call, reads: int, constants: int, epilogue: Epilogue | None) -> Runner:
        a, w, bias = (spec.shape if spec else () for spec in call.inputs)
        y = call.outputs.required(0).shape
        others = [y, bias]
        if epilogue:
            first, *further = epilogue.outputs
            others = [first.shape, bias, *(spec.shape for spec in (*epilogue.inputs, *further))]
        axes = _axes(a, w, y, others)
        return Contraction(axes, operand_types(call), self.target, constants, epilogue=epilogue)


gemm_forward = Builds(MatrixProduct)


def blas(inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
    """NumPy's `matmul`, whose bits depend on the machine, the threads and the shapes."""
    (y,) = outputs
    dtype = "float32" if dtype_of(y) in HALVES else dtype_of(y)
    a, w, bias = (x if x is None or x.dtype == dtype else as_dense(x, dtype, CPU) for x in inputs)
    with np.errstate(all="ignore"):
        product = np.asarray(np.matmul(a, w, out=y if y.dtype == dtype else None))
        if bias is not None:
            np.add(product, bias, out=product)
    if product is not y:
        copy_into(y, product, CPU)

"""The kernels of the matrix product."""

from typing import Any

import numpy as np

from ...registry.calls import Call
from ...registry.dtypes import HALVES
from ...registry.specs import Shape
from ...runtime.cpu.copying import as_dense, copy_into
from ...runtime.cpu.levels import CPU, Target
from ...runtime.kernels import Builds, Kernel
from ...runtime.runners import Runner
from ...runtime.tensors import dtype_of
from .contraction import Contraction


def _place(shape: Shape, axis: int) -> tuple[int, int] | None:
    """Where an array has an axis that is counted from the end, unless it is broadcast along it."""
    return (len(shape) + axis, 1) if -axis <= len(shape) and shape[axis] != 1 else None


def _axes(a: Shape, w: Shape, y: Shape, bias: Shape) -> list[Any]:
    """A batch axis that only one factor has joins its rows or columns."""
    has_rows, has_columns = len(a) > 1, len(w) > 1
    matrix_rank = has_rows + has_columns
    factors = [
        (_place(a, axis - 2), _place(w, axis - 2)) for axis in range(matrix_rank - len(y), 0)
    ]
    factors += [(_place(a, -2), None)] * has_rows + [(None, _place(w, -1))] * has_columns
    axes: list[Any] = []
    for axis, (in_a, in_w) in enumerate(factors, -len(y)):
        role = "batch" if in_a and in_w else "rows" if in_a else "columns"
        axes.append((role, y[axis], (in_a, in_w, _place(y, axis), _place(bias, axis))))
    return [*axes, ("depth", a[-1], (_place(a, -1), _place(w, -1 - has_columns), None, None))]


class MatrixProduct(Kernel):
    """nnc's own product."""

    def __init__(self, target: Target) -> None:
        self.target = target

    def prepare(self, call: Call, reads: int) -> Runner:
        a, w, bias, y = (
            call.inputs.required(0),
            call.inputs.required(1),
            call.inputs[2],
            call.outputs.required(0),
        )
        dtypes = [a.dtype, w.dtype, y.dtype, *filter(None, call.input_dtypes()[2:])]
        return Contraction(
            _axes(a.shape, w.shape, y.shape, bias.shape if bias else ()), dtypes, self.target
        )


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

"""Whole models from ONNX files, beside ONNX Runtime."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import nnc
from benchmarks.agreement import Tolerance
from benchmarks.cases import Case, Contest
from benchmarks.operands import uniform
from benchmarks.peers import onnx_session

BATCHES = (1, 8)
OTHER_FREE_SIZES = 128


def _inputs(path: Path, batch: int) -> dict[str, Any]:
    """Integers are ones, which are valid as tokens, masks and segments."""
    graph, inputs = onnx.load(path, load_external_data=False).graph, {}
    stored = {tensor.name for tensor in graph.initializer}
    for value in (value for value in graph.input if value.name not in stored):
        kind = value.type.tensor_type
        shape = tuple(
            dim.dim_value or (OTHER_FREE_SIZES if axis else batch)
            for axis, dim in enumerate(kind.shape.dim)
        )
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name
        is_float = dtype in nnc.FLOATS
        inputs[value.name] = uniform(shape, dtype, 0, -1, 1) if is_float else np.ones(shape, dtype)
    return inputs


def _contests(path: Path, batch: int) -> Iterator[Contest]:
    program, inputs = nnc.load(path), _inputs(path, batch)
    yield Contest(
        "",
        lambda: [*program(**inputs).values()],
        lambda: {"ONNX Runtime": partial(onnx_session(str(path)).run, None, inputs)},
        Tolerance(1e-3, of_largest=1e-4),
    )


def cases(paths: Iterable[Path]) -> Iterator[Case]:
    """Each model at each batch size, or once if its first axis is fixed."""
    for path in paths:
        sizes = {len(next(iter(_inputs(path, batch).values()))) for batch in BATCHES}
        for batch in sorted(sizes):
            yield Case(path.stem, f"batch {batch}", partial(_contests, path, batch))

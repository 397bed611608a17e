"""LAPACK, through NumPy."""

from typing import Any

import numpy as np

from ...registry.errors import TensorError
from ...runtime.cpu.copying import copy_into
from ...runtime.cpu.levels import CPU


def svd(inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
    """NumPy's LAPACK works in float64 whatever it is given, so each result is rounded once."""
    with np.errstate(all="ignore"):
        x = np.asarray(inputs[0], np.float64)
    if not np.isfinite(x).all():
        raise TensorError("input x holds an infinity or a NaN")
    try:
        if outputs[1] is None:
            factors = [np.linalg.svd(x, compute_uv=False)]
        else:
            u, s, vh = np.linalg.svd(x, full_matrices=False)
            factors = [s, u, vh]
    except np.linalg.LinAlgError as error:
        raise TensorError(f"input x: {error}") from None
    for output, factor in zip(outputs, factors, strict=False):
        copy_into(output, factor, CPU)

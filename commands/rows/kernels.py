"""The one kernel of this family: a body cannot refuse a bad label."""

from collections.abc import Callable

import numpy as np

from ...registry.errors import IndexRangeError
from ...runtime.cpu.levels import Target
from ...runtime.kernels import Builds
from ...runtime.tensors import Array


def _one_hot(_: Target) -> Callable[..., None]:
    def kernel(inputs: tuple[Array], outputs: tuple[Array], classes: int) -> None:
        (label,), (y,) = inputs, outputs
        for extreme in (int(label.min()), int(label.max())) if label.size else ():
            if not 0 <= extreme < classes:
                raise IndexRangeError(
                    f"input label holds {extreme}, but the classes are 0 to {classes - 1}"
                )
        y[...] = False
        y[(*np.indices(label.shape, sparse=True), label)] = True

    return kernel


one_hot_forward = Builds(_one_hot)

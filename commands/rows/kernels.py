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
        if not label.size:
            return
        places = label.astype(np.int64).ravel()
        # Without a sign, a negative label is a huge one.
        worst = places.view(np.uint64).argmax()
        if not 0 <= places[worst] < classes:
            raise IndexRangeError(
                f"input label holds {label.flat[worst]}, but the classes are 0 to {classes - 1}"
            )
        y.fill(False)
        y.put(places + np.arange(0, y.size, classes), True)

    return kernel


one_hot_forward = Builds(_one_hot)

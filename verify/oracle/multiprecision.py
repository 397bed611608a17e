"""The two precisions in which mpmath is used."""

from typing import Any

import numpy as np

from ...registry.extras import needs_extra

with needs_extra("verify"):
    import mpmath  # type: ignore[import-untyped]

QUICK = mpmath.mp.clone()
"""Enough wherever an interval has shown that few bits cancel."""
QUICK.prec = 160

FULL = mpmath.mp.clone()
"""More bits than any sum of float64 values has."""
FULL.prec = 2400


def to_wide(number: Any, dtype: np.dtype[Any]) -> Any:
    """An mpmath number of ordinary size, as a float64 or a long double."""
    head = float(number)
    return dtype.type(head) + dtype.type(float(number - head))

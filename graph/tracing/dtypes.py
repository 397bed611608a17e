"""The type of `symbol.dtype`."""

from typing import Any

import numpy as np

from ...runtime.tensors import NUMPY_DTYPES


class DType(str):
    """A type's name that also compares, and has attributes, as NumPy's dtype of that name does."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str) and str.__eq__(self, other):
            return True
        return other is not None and self._in_numpy().__eq__(other) is True

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._in_numpy(), name)

    def _in_numpy(self) -> np.dtype[Any]:
        return NUMPY_DTYPES[str(self)]

"""The values of pandas and xarray objects. nnc imports neither library."""

import sys
from typing import Any

import numpy as np

from ..registry.dtypes import dtype_name, promote_all
from ..registry.errors import DTypeError


def without_labels(value: Any) -> Any:
    """The array inside a pandas or xarray object, lazy or not. Anything else is left as it is."""
    if xarray := sys.modules.get("xarray"):
        if isinstance(value, xarray.Dataset):
            raise DTypeError("a Dataset is no tensor; pass one of its variables")
        if isinstance(value, xarray.DataArray | xarray.Variable):
            value = value.data
    if pandas := sys.modules.get("pandas"):
        if isinstance(value, pandas.DataFrame):
            return _table(value)
        if isinstance(value, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
            return _column(value, f"the {type(value).__name__}")
    return value


def _table(frame: Any) -> Any:
    """The columns side by side, in the type that they promote to. One block is not copied."""
    dtypes = set(frame.dtypes)
    if len(dtypes) == 1 and all(isinstance(t, np.dtype) and t.kind in "biuf" for t in dtypes):
        return frame.to_numpy()
    columns = [_column(column, f"column {name!r}") for name, column in frame.items()]
    if not columns:
        return np.empty(frame.shape)
    dtype = promote_all(column.dtype.name for column in columns)
    return np.stack(columns, dtype=dtype, casting="unsafe").T


def _column(column: Any, label: str) -> Any:
    if not isinstance(column.dtype, np.dtype) and np.any(column.isna()):
        raise DTypeError(
            f"{label} has missing values; fill them, or pass .to_numpy(float, na_value=np.nan)"
        )
    values = np.asarray(column, getattr(column.dtype, "numpy_dtype", None))
    try:
        dtype_name(values.dtype)
    except DTypeError:
        raise DTypeError(f"{label} holds {column.dtype}, which is no type of number") from None
    return values

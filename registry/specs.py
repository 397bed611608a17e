"""A tensor without its values."""

from collections.abc import Iterable
from typing import Any

import attrs

from .dimensions import MAX_DIMENSION, Dimension, as_dimension
from .dtypes import FLOATS, dtype_name, promote_all
from .errors import DTypeError, LimitError, ShapeError

Shape = tuple[Dimension, ...]

FORMATS = ("NCHW", "NHWC", "CHWN")
MAX_RANK = 64


def as_shape(shape: Any) -> Shape:
    """A checked shape, from a size or a sequence of sizes and names."""
    if isinstance(shape, str | bytes):
        raise ShapeError(f"a shape is a sequence such as ('n', 2), not {shape!r}")
    try:
        dimensions = tuple(shape)
    except TypeError:
        dimensions = (shape,)
    if len(dimensions) > MAX_RANK:
        raise LimitError(f"rank {len(dimensions)} is past the limit of {MAX_RANK}")
    for size in dimensions:
        if type(size) is not int or not 0 <= size <= MAX_DIMENSION:
            return tuple([as_dimension(dimension) for dimension in dimensions])
    return dimensions


def _as_format(tag: str | None) -> str | None:
    if tag is not None and tag not in FORMATS:
        raise ShapeError(f"{tag!r} is no format tag; the tags are {', '.join(FORMATS)}")
    return tag


@attrs.frozen(cache_hash=True)
class TensorSpec:
    """The shape, element type and optional format tag of a tensor. Dimensions may be names."""

    shape: Shape = attrs.field(converter=as_shape)
    dtype: str = attrs.field(converter=dtype_name)
    format: str | None = attrs.field(default=None, converter=_as_format)
    weak: bool = attrs.field(default=False, kw_only=True, repr=False)
    """True for a Python number, which takes the type of the tensors beside it."""

    def __str__(self) -> str:
        tag = f"@{self.format}" if self.format else ""
        return f"{self.dtype}[{','.join(map(str, self.shape))}]{tag}"


WEAK_INT = TensorSpec((), "int64", weak=True)
WEAK_FLOAT = TensorSpec((), "float64", weak=True)


def spec_of(value: Any) -> TensorSpec:
    """The spec of a spec, a Python number, or anything with a shape and a dtype."""
    if isinstance(value, TensorSpec):
        return value
    if type(value).__name__ == "MaskedArray":
        raise DTypeError("masked arrays are refused; fill or compress the array first")
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return TensorSpec(value.shape, value.dtype)
    if isinstance(value, bool):
        return TensorSpec((), "bool")
    if isinstance(value, int | float):
        return WEAK_INT if isinstance(value, int) else WEAK_FLOAT
    raise DTypeError(f"expected a TensorSpec, an array or a number, not {type(value).__name__}")


def promote(specs: Iterable[TensorSpec | None]) -> str:
    """The type of a result that mixes `specs`, of which at least one is present."""
    present = [spec for spec in specs if spec is not None]
    strong = {spec.dtype for spec in present if not spec.weak}
    dtype = promote_all(strong) if strong else "int64"
    if dtype not in FLOATS and any(spec.dtype in FLOATS for spec in present):
        return "float64"
    if dtype == "bool" and any(spec.dtype != "bool" for spec in present):
        return "int64"
    return dtype

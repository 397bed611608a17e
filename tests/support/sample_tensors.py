"""Tensors of every type and layout, and comparison by bits."""

import math

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

import nnc

HALVES = ("float16", "bfloat16")
BACKENDS = ("cpu", "cpu_ref")
LAYOUTS = (
    "c",
    "fortran",
    "permuted",
    "reversed",
    "stepped",
    "padded",
    "odd",
    "offset",
    "unaligned",
    "swapped",
    "mixed",
)
_FILLER = 0xA5

layouts = st.sampled_from(LAYOUTS)
dtypes = st.sampled_from(nnc.NUMBERS)
floats = st.sampled_from(nnc.FLOATS)
generators = st.integers(0, 2**32).map(np.random.default_rng)
small_shapes = st.lists(st.sampled_from([2, 3, 1, 5, 2, 3, 0]), max_size=4).map(tuple)


@st.composite
def tiled_shapes(draw, most=150_000):
    """Shapes whose sizes lie on both sides of the engine's vectors, leaves, rows and tiles."""
    sizes = [1, 2, 3, 7, 8, 15, 16, 17, 63, 65, 127, 129, 255, 256, 257, 1025, 4097, 9001, 70_001]
    shape = []
    for _ in range(draw(st.integers(1, 4))):
        shape.append(draw(st.sampled_from([n for n in sizes if n * math.prod(shape) <= most])))
    return tuple(draw(st.permutations(shape)))


shapes = small_shapes | tiled_shapes()


@st.composite
def shapes_within(draw, full):
    """Shapes that broadcast to `full`."""
    if draw(st.booleans()):
        return full
    kept = full[draw(st.integers(0, len(full))) :] if draw(st.booleans()) else full
    return tuple(1 if draw(st.booleans()) else size for size in kept)


@st.composite
def factor_shapes(draw):
    """The shapes of two factors of a matrix product."""
    sizes = st.sampled_from([3, 1, 2, 7, 16, 17, 65, 0])
    rows, depth, columns = draw(sizes), draw(sizes), draw(sizes)
    batch = tuple(draw(st.lists(st.sampled_from([2, 3, 1, 2, 0]), max_size=3)))
    a = (*draw(shapes_within(batch)), rows, depth) if draw(st.integers(0, 5)) else (depth,)
    w = (*draw(shapes_within(batch)), depth, columns) if draw(st.integers(0, 5)) else (depth,)
    return a, w


def ordinary(rng, shape, dtype):
    """Floats of either sign from 0.5 to 2, or any integers."""
    if dtype in nnc.INTEGERS:
        return any_bits(rng, shape, dtype)
    return np.asarray(rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape)).astype(dtype)


def dyadic(rng, shape, dtype):
    """Values whose sums, and products of a few, are exact in float64."""
    if dtype in nnc.INTEGERS:
        return any_bits(rng, shape, dtype)
    return np.asarray(rng.integers(-100, 128, shape) / 64).astype(dtype)


def any_bits(rng, shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(bytearray(rng.bytes(size)), dtype).reshape(shape)


def any_finite(rng, count, dtype):
    """Finite values other than zero, with every exponent as likely as any other."""
    values = any_bits(rng, 2 * count + 16, dtype)
    with np.errstate(all="ignore"):
        return values[np.isfinite(values) & (values != 0)][:count]


def specials(dtype):
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 1, 3, info.max, math.inf]
    return np.array([sign * float(x) for x in sizes for sign in (1, -1)] + [math.nan], dtype)


def bits_of(array):
    """A view of the array's bits, as unsigned integers."""
    return array.view(np.dtype(f"u{array.itemsize}").newbyteorder(array.dtype.byteorder))


def native(array):
    """A copy in C order and the machine's byte order."""
    return bits_of(array).astype(f"u{array.itemsize}", order="C").view(array.dtype.name)


def canonical_bits(array):
    """The bits, with one pattern for every NaN."""
    array = native(np.asarray(array))
    with np.errstate(all="ignore"):
        return np.where(array != array, np.iinfo(f"u{array.itemsize}").max, bits_of(array))


def assert_same_bits(actual, expected):
    actual, expected = native(np.asarray(actual)), native(np.asarray(expected))
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    wrong = canonical_bits(actual) != canonical_bits(expected)
    assert not wrong.any(), (
        f"{wrong.sum()} of {wrong.size} differ, first at {np.argwhere(wrong)[0]}: "
        f"{actual[wrong][0]!r} for {expected[wrong][0]!r}"
    )


def lay_out(array, layout):
    """The same values in new memory, with filler bytes around and between them."""
    array = np.asarray(array)
    rank, itemsize = array.ndim, array.itemsize
    rng = np.random.default_rng([*array.shape, itemsize])
    order = {"fortran": range(rank), "permuted": rng.permutation(rank), "mixed": range(rank)}.get(
        layout, range(rank - 1, -1, -1)
    )
    stride = {"stepped": 2 * itemsize, "odd": itemsize + 1, "mixed": 3 * itemsize}.get(
        layout, itemsize
    )
    offset = 64 + {"offset": itemsize, "unaligned": 1, "mixed": 3}.get(layout, 0)
    strides = [0] * rank
    for axis in order:
        size = max(array.shape[axis], 1)
        backwards = layout == "reversed" or (layout == "mixed" and axis % 2)
        strides[axis] = -stride if backwards else stride
        offset += stride * (size - 1) if backwards else 0
        stride = stride * size + (itemsize if layout == "padded" else 0)
    dtype = np.dtype(array.dtype.name)
    dtype = dtype.newbyteorder() if layout in ("swapped", "mixed") else dtype
    view = np.ndarray(array.shape, dtype, np.full(stride + 160, _FILLER, np.uint8), offset, strides)
    bits_of(view)[...] = bits_of(array)
    return view


def blank(shape, dtype, layout="c"):
    """An output to write into."""
    return lay_out(np.full(shape, 77, dtype), layout)


def assert_written(output, expected):
    """An array from `lay_out` holds `expected`, and nothing around its elements was touched."""
    assert_same_bits(output, expected)
    written = bits_of(output).copy()
    bits_of(output)[...] = int.from_bytes([_FILLER] * output.itemsize)
    assert (output.base == _FILLER).all(), "memory outside the output was written"
    bits_of(output)[...] = written


def spec(array):
    return nnc.TensorSpec(array.shape, array.dtype)

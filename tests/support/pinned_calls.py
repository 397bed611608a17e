"""Calls of version 0.1's commands on fixed inputs from the whole range, in every type.

`python pinned_calls.py` prints their checksums. The inputs come from SHAKE-256 and exact
arithmetic, so they are the same with any NumPy on any machine.
"""

import hashlib
import json
import math
import zlib
from itertools import product

import ml_dtypes
import numpy as np

import nnc

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
SHAPE = (67, 301)


def any_bits(seed, shape, dtype):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = hashlib.shake_256(f"{seed} {dtype}".encode()).digest(size)
    return np.frombuffer(raw, dtype).reshape(shape).copy()


def ordinary(seed, shape, dtype, scale=4):
    """Floats of either sign below `scale`, with all their digits in use, or any integers."""
    if dtype in INTEGERS:
        return any_bits(seed, shape, dtype)
    return np.asarray((any_bits(seed, shape, "int64") >> 11) * (scale * 2.0**-52)).astype(dtype)


def whole_range(count, dtype):
    """Arrays with rows of ordinary values, rows of any bits, and special values in all pairings."""
    arrays = [any_bits(seed, SHAPE, dtype) for seed in range(count)]
    if dtype in FLOATS:
        info = ml_dtypes.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.smallest_normal, 1, info.max, math.inf]
        specials = [sign * float(size) for size in sizes for sign in (1, -1)] + [math.nan]
        triples = np.array(list(product(specials, repeat=3))).astype(dtype)
        for seed, array in enumerate(arrays):
            array[:24] = ordinary(seed, (24, SHAPE[1]), dtype)
            array.reshape(-1)[-len(triples) :] = triples[:, seed % 3]
    return arrays


def forward_calls(dtype):
    x = whole_range(11, dtype)
    tame, long = ordinary("tame", SHAPE, dtype), ordinary("long", (3, 70, 301), dtype)
    indices = any_bits("indices", (SHAPE[0],), "int8").astype("int64") % 60 - 30
    for name in ("ewexp", "ewlog", "ewsqrt", "ewneg"):
        yield name, [x[0]], {}
    for name in ("ewsum", "ewprod", "ewsub", "ewdiv"):
        yield name, x[:2], {}
        yield name, [x[0][:, :1], x[1][-1]], {}
        yield name, [x[0], 3], {}
        yield name, [0.1, x[0]], {}
        for other in (*FLOATS, "int8", "uint16", "int32", "uint64"):
            yield name, [x[0], whole_range(2, other)[1]], {}
    for name, count in product(("ewsum", "ewprod"), (1, 3, 4, 5, 8, 11)):
        yield name, x[:count], {}
    yield "ewdiv", [None, x[0]], {}
    for axes in (None, 0, 1):
        yield "reduce_sum", [tame], {"axes": axes}
        yield "reduce_sum", [x[0]], {"axes": axes, "keepdims": True}
    for axes in (None, (0, 2), (0, 1), (1, 2)):
        yield "reduce_sum", [long], {"axes": axes}
    yield "broadcast_to", [x[0][-1]], {"shape": (3, 1)}
    for name in ("update", "add", "sub", "mul", *(["div"] if dtype in FLOATS else [])):
        yield f"scatter_{name}", [tame, indices, x[0]], {}
        yield f"scatter_{name}", [x[0][:, 0], indices, tame[:, 0]], {}
    yield "size", [x[0][:4, :30]], {"dtype": dtype}
    yield "noop", [x[0]], {}
    yield "svd", [np.diag([3, 1, 2]).astype(dtype)], {}  # LAPACK is exact on this alone
    if dtype in FLOATS:
        yield "ewexp", [ordinary("range", SHAPE, dtype, 800 if dtype == "float64" else 110)], {}


def backward_calls(dtype):
    g, *x = whole_range(12, dtype)
    tame = [ordinary(seed, SHAPE, dtype) for seed in range(12)]
    indices = any_bits("indices", (SHAPE[0],), "int8").astype("int64") % 60 - 30
    counts = {"ewexp": [1], "ewlog": [1], "ewsqrt": [1], "ewneg": [1], "ewsub": [2], "ewdiv": [2]}
    counts |= {"ewsum": [1, 3], "ewprod": [1, 2, 3, 4, 8, 10]}
    for name, count in [(key, each) for key in counts for each in counts[key]]:
        command = f"{name}_backward"
        yield command, [g, *x[: count + 1]], {}
        yield command, [tame[0], tame[1][0], *tame[2 : count + 2]], {}
        yield command, [g, *x[: count - 1], x[count - 1][:, :1], x[count]], {}
        yield command, [whole_range(1, "float32")[0], *x[: count + 1]], {}
        if name != "ewsum":
            yield command, [None, *x[: count + 1]], {}
    yield "ewdiv_backward", [g, None, x[1], x[2]], {}
    yield "ewdiv_backward", [tame[0], None, tame[1][0], tame[2]], {}
    yield "reduce_sum_backward", [g[-1], x[0]], {"axes": 0}
    yield "broadcast_to_backward", [tame[0], x[0][:, :1]], {"shape": SHAPE}
    for name in ("update", "add", "sub"):
        yield f"scatter_{name}_backward", [g, x[0], indices, x[1]], {}
        yield f"scatter_{name}_backward", [tame[0], x[0], indices, x[1][0]], {}


def checksum(array):
    """The type, the shape and a CRC of the bits, with one pattern for every NaN."""
    bits = np.ascontiguousarray(array).view(f"u{array.itemsize}")
    with np.errstate(all="ignore"):
        bits = np.where(array != array, np.iinfo(bits.dtype).max, bits)
    return f"{array.dtype.name}{list(array.shape)} {zlib.crc32(bits.tobytes()):08x}"


def checksums(backend=None):
    """For each command and type, a checksum of all the results of its calls."""
    found = {}
    for dtype in (*FLOATS, *INTEGERS):
        calls = [*forward_calls(dtype), *(backward_calls(dtype) if dtype in FLOATS else ())]
        for name, inputs, params in calls:
            command = nnc.get_command(name)
            offered = backend if backend in [each.name for each in command.backends] else None
            if name == "reduce_sum" and "dtype" in command.params:
                params = {**params, "dtype": dtype}  # version 0.1 always summed into x's type
            results = nnc.execute(command, inputs, backend=offered, **params)
            sums = [checksum(result) for result in results if result is not None]
            found.setdefault(f"{name} {dtype}", []).append(zlib.crc32(repr(sums).encode()))
    return {label: " ".join(f"{crc:08x}" for crc in crcs) for label, crcs in found.items()}


if __name__ == "__main__":
    print(json.dumps(checksums(), indent=0))

"""A fixed set of calls that reaches every loop and is large enough for threads."""

import zlib
from functools import cache

import numpy as np
from sample_tensors import any_bits, canonical_bits, ordinary

import nnc

ALONG_AN_AXIS = ("reduce_prod", "reduce_max", "reduce_min", "argmax", "cumsum")


def formula_calls(dtype, operands):
    """A call of every element-wise formula that takes the type, and of its gradient."""
    for command in nnc.list_commands():
        takes = dtype in (nnc.FLOATS if command.is_backward else command.dtypes)
        if command.elementwise and command.formula and takes:
            count = len(command.inputs.names(2))
            inputs = [x[90:110] for x in operands[:count]]
            if command.stem == "where":
                inputs[command.is_backward] = inputs[command.is_backward] > 0
            for params in [{"dtype": x} for x in nnc.DTYPES] if "dtype" in command.params else [{}]:
                yield command.name, inputs, params


@cache
def calls():
    """`(label, command, inputs, params)` for each call."""
    rng, listed = np.random.default_rng(1), []
    shape = (131, 257)
    for dtype in (*nnc.FLOATS, "int8", "uint16", "int32", "int64"):
        # The first rows take the lean loops, and the last the careful ones.
        g, a, b, c = (
            np.concatenate([ordinary(rng, (100, 257), dtype), any_bits(rng, (31, 257), dtype)])
            for _ in range(4)
        )
        tame, indices = ordinary(rng, shape, dtype), rng.integers(-100, 100, 131)
        cases = [
            *formula_calls(dtype, (g, a, b, c, g)),
            *((name, [a, b[0], c, g[:, :1], a], {}) for name in ("ewsum", "ewprod")),
            ("ewdiv", [a, b], {}),
            ("ewsum", [a.T, b.T.copy()], {}),
            *(("reduce_sum", [tame], {"axes": axes}) for axes in (None, 0, 1)),
            ("reduce_sum", [np.broadcast_to(tame, (3, *shape))], {}),
            *((name, [tame], {"axis": axis}) for name in ALONG_AN_AXIS for axis in (None, 0, 1)),
            *(("index_select", [a, indices], {"axis": axis}) for axis in (0, 1)),
            *((f"scatter_{op}", [tame, indices, a], {}) for op in ("update", "add", "sub", "mul")),
        ]
        if dtype in nnc.FLOATS:
            cases += [
                ("ewexp", [(tame.astype("float64") * 400).astype(dtype)], {}),
                ("ewexp", [(tame.astype("float64") * 55).astype(dtype)], {}),
                ("ewdiv_backward", [g, a, b, c], {}),
                ("ewdiv_backward", [g, None, b, c], {}),
                ("ewdiv_backward", [tame, a[0], tame[:, :1], c], {}),
                ("ewprod_backward", [g, a, b, c, a, a], {}),
                ("ewprod_backward", [tame, a[0], b[1], tame, a], {}),
                ("ewsqrt_backward", [g, a, b], {}),
                ("index_add", [tame, indices, a], {}),
                ("index_add", [tame.T, indices, a.T], {"axis": 1}),
                ("cofactors", [tame, tame[0]], {"axes": 0}),
                ("scatter_div", [tame, indices, a], {}),
                ("scatter_sub_backward", [tame, None, indices, a[0]], {}),
            ]
        listed += [(f"{dtype} {n} {case[0]}", *case) for n, case in enumerate(cases)]
    return listed


def results(backend=None):
    return {
        label: nnc.execute(name, inputs, backend=backend, **params)
        for label, name, inputs, params in calls()
    }


def checksums(by_label):
    return {
        label: [zlib.crc32(canonical_bits(y).tobytes()) for y in outputs if y is not None]
        for label, outputs in by_label.items()
    }


def fingerprint(backend=None):
    """A checksum of each result's bits, NaN payloads aside."""
    return checksums(results(backend))


@cache
def reference_fingerprint():
    return fingerprint("cpu_ref")

"""A refusal is an nnc.Error and a built-in error, says what is wrong, and writes nothing."""

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import nnc
from nnc import TensorSpec

X = np.ones((2, 3))
HUGE = np.broadcast_to(np.int64(0), 2**58)  # no dense copy of it can be made


def frozen(array):
    view = array[...]
    view.flags.writeable = False
    return view


def nested(depth):
    return [nested(depth - 1)] if depth else 1.0


# Each call gets a float64 output of the shape of X. The pattern is what its message must say.
REFUSALS = {
    KeyError: [(lambda y: nnc.execute("ewdvi", [X, X], [y]), "'ewdvi'.*did you mean 'ewdiv'")],
    LookupError: [(lambda y: nnc.ewneg(X, out=y, backend="gpu"), "ewneg.*'gpu'.*cpu, cpu_ref")],
    IndexError: [(lambda y: nnc.scatter_add(X, [0, 2], 1, out=y), "add.*indices.* 2")],
    OverflowError: [
        (lambda y: nnc.ewsum(X, 10**400, out=y), "ewsum.*x1.*float64"),
        (lambda y: nnc.scatter_add(y, 2**70, 1, out=y), "add.*indices.*int64"),
    ],
    MemoryError: [
        (lambda y: nnc.broadcast_to(1, 2**62), "broadcast_to.*memory"),
        (lambda y: nnc.broadcast_to(1, (2**31, 2**31)), "broadcast_to.*memory"),
        (lambda y: nnc.argmax(HUGE), "argmax.*array of int64.*memory"),
        (lambda y: nnc.argmin(HUGE), "argmin.*memory"),
        (lambda y: nnc.cumsum(HUGE), "cumsum.*memory"),
        (lambda y: nnc.index_add(X[0], HUGE, HUGE.view("f8")), "index_add.*memory"),
    ],
    TypeError: [
        (lambda y: nnc.execute(3, [X], [y]), "command or its name, not int"),
        (lambda y: nnc.execute("ewneg", X, [y]), "ewneg.*inputs must be a list"),
        (lambda y: nnc.execute("ewneg", [X], y), "ewneg.*outputs must be a list"),
        (lambda y: nnc.execute("ewneg", [X], True), "ewneg.*outputs.*bool"),
        (lambda y: nnc.execute("ewneg", [X], 1.0), "ewneg.*outputs.*float"),
        (lambda y: nnc.ewneg(X, y), "ewneg.*2 arguments"),
        (lambda y: nnc.ewneg(X, x=X, out=y), "ewneg.*two values for x"),
        (lambda y: nnc.ewneg(X, axes=0, out=y), "ewneg.*'axes'"),
        (lambda y: nnc.broadcast_to(X, out=y), "broadcast_to.*shape is missing"),
        (lambda y: nnc.reduce_sum(X, 0.5, out=y[0]), "reduce_sum.*axes"),
        (lambda y: nnc.reduce_sum(X, True, out=y[0]), "reduce_sum.*axes.*bool"),
        (lambda y: nnc.reduce_sum(X, 0, "yes", out=y[:1]), "reduce_sum.*keepdims"),
        (lambda y: nnc.size(X, "complex64"), "size.*dtype.*complex64"),
        (lambda y: nnc.ewsub(X > 1, X > 0, out=y), "ewsub.*input a.*bool"),
        (lambda y: nnc.ewsub(X, 1j, out=y), "ewsub.*input b.*complex"),
        (lambda y: nnc.ewsub(X * 1j, X, out=y), "ewsub.*input a.*complex128"),
        (lambda y: nnc.ewsub(1j, X, out=y), "ewsub.*input a.*complex128"),
        (lambda y: nnc.ewsum(X, X, X.astype(object), out=y), "ewsum.*input x2.*object"),
        (lambda y: nnc.ewneg(X.astype("m8[s]"), out=y), "ewneg.*input x.*timedelta"),
        (lambda y: nnc.ewneg(X.view([("a", "f8")]), out=y), "ewneg.*input x.*void"),
        (lambda y: nnc.ewneg(X.astype(ml_dtypes.float8_e5m2), out=y), "ewneg.*input x.*float8"),
        (lambda y: nnc.ewneg(np.ma.masked_array(X), out=y), "ewneg.*input x.*masked"),
        (lambda y: nnc.ewneg(X, out=np.ma.masked_array(y)), "ewneg.*output y.*masked"),
        (lambda y: nnc.ewneg("1.5", out=y), "ewneg.*input x.*str"),
        (lambda y: nnc.ewneg([1, None], out=y), "ewneg.*input x.*object"),
        (lambda y: nnc.ewneg(X, out=1.0), "ewneg.*output y.*float"),
        (lambda y: nnc.ewneg(X, out=TensorSpec((2, 3), "float64")), "ewneg.*output y.*TensorSpec"),
        (lambda y: nnc.ewneg(np.float32(X), out=y), "ewneg.*output y is float64.*float32"),
        (lambda y: nnc.ewneg(X, out=y.view(np.int64)), "ewneg.*output y is int64.*float64"),
        (lambda y: nnc.execute("ewneg_backward", [X], [y.view(np.int64)]), "output dx.*floats"),
        (lambda y: nnc.execute("ewneg_backward", [np.int8(X)]), "input g is int8.*floats"),
        (lambda y: nnc.scatter_add(y, [0.0], 1, out=y), "add.*indices is float64"),
        (lambda y: nnc.scatter_add(y, [True], 1, out=y), "add.*indices.*bool"),
        (lambda y: nnc.scatter_add(i := y.view(np.int64), 0, 0.5, out=i), "add.*updates.*int64"),
        (lambda y: nnc.scatter_div(i := y.view(np.int64), 0, 2, out=i), "div.*target.*float"),
    ],
    ValueError: [
        (lambda y: nnc.ewdiv(X, out=y), "ewdiv.*input b is missing"),
        (lambda y: nnc.ewsum(X, None, X, out=y), "ewsum.*x1"),
        (lambda y: nnc.ewsum(), "ewsum.*shape"),
        (lambda y: nnc.ewneg(X, out=(y, np.empty_like(y))), "ewneg.*surplus"),
        (lambda y: nnc.execute("ewneg", [X], -1), "ewneg.*negative"),
        (lambda y: nnc.execute("ewneg", [X], 1 | 1 << 64), "ewneg.*64"),
        (lambda y: nnc.execute("ewsum_backward", [X], 1 << 70_000), "ewsum.*65,536"),
        (lambda y: nnc.execute("ewsum_backward", [X], [None, y]), "ewsum_backward.*dx0"),
        (lambda y: nnc.execute("ewdiv_backward", [X] * 4, [y, None]), "ewdiv_backward.*input y"),
        (lambda y: nnc.ewsub(X, X.T, out=y), r"ewsub.*input b.*\(3, 2\).*\(2, 3\)"),
        (lambda y: nnc.ewneg(X[0], out=y), r"ewneg.*output y.*\(2, 3\).*\(3,\)"),
        (lambda y: nnc.ewneg(X, out=y[0]), r"ewneg.*output y.*\(3,\).*\(2, 3\)"),
        (lambda y: nnc.execute("ewneg_backward", [X], [y.T]), r"output dx.*\(3, 2\)"),
        (lambda y: nnc.ewneg([[1], [2, 3]], out=y), "ewneg.*input x"),
        (lambda y: nnc.ewneg(nested(65), out=y), "ewneg.*input x.*rank 64"),
        (lambda y: nnc.broadcast_to(X, (1,) * 65), "broadcast_to.*rank 65"),
        (lambda y: nnc.broadcast_to(X, (3, 3), out=y), r"broadcast_to.*x.*\(3, 3\)"),
        (lambda y: nnc.broadcast_to(X, (-1, 3), out=y), "broadcast_to.*shape.*-1"),
        (lambda y: nnc.reduce_sum(X, 2, out=y[0]), "reduce_sum.*axis 2"),
        (lambda y: nnc.reduce_sum(X, (0, -2), out=y[0]), "reduce_sum.*twice"),
        (lambda y: nnc.svd(X[0], out=y[0]), "svd.*input x.*matrix"),
        (lambda y: nnc.scatter_add(y, [0], X, out=y), r"add.*updates.*\(2, 3\).*\(1, 3\)"),
        (lambda y: nnc.scatter_add(1.0, 0, 1), "add.*target is 0-d"),
        (lambda y: nnc.ewneg(TensorSpec((2, 3), "float64"), out=y), "ewneg.*input x.*TensorSpec"),
        (lambda y: nnc.size(TensorSpec(("n",), "int8")), "size.*input x.*'n'"),
        (lambda y: nnc.ewneg(X, out=frozen(y)), "ewneg.*output y is read-only"),
        (lambda y: nnc.execute("ewsub_backward", [X], [y[0], frozen(y[1])]), "db is read-only"),
        (lambda y: nnc.ewneg(X, out=as_strided(y, strides=(0, 8))), "y overlaps itself"),
        (lambda y: nnc.ewneg(X, out=as_strided(y, strides=(16, 8))), "y overlaps itself"),
        (lambda y: nnc.ewneg(X, out=as_strided(y, strides=(24, 7))), "y overlaps itself"),
        (lambda y: nnc.ewneg(X, out=np.broadcast_arrays(y[0], X)[0]), "output y"),
        (lambda y: nnc.execute("ewsub_backward", [X], [y, y]), "d[ab] overlaps output d[ab]"),
        (lambda y: nnc.execute("ewsub_backward", [X], [y, y[1]]), "d[ab] overlaps output d[ab]"),
    ],
}


@pytest.mark.parametrize(
    ("builtin", "call", "pattern"),
    [pytest.param(kind, *case, id=case[1]) for kind, cases in REFUSALS.items() for case in cases],
)
def test_refusal(builtin, call, pattern):
    y = nnc.ewneg(X, out=np.empty_like(X))  # a remembered call must not let a bad one through
    y[...] = 7
    for _ in range(2):
        with pytest.raises(nnc.Error, match=pattern) as caught:
            call(y)
        assert isinstance(caught.value, builtin)
    assert (y == 7).all()
    assert (X == 1).all()


def test_floating_point_trouble_raises_nothing_here_or_later():
    with np.errstate(all="raise"):
        for dtype in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64):
            x = np.array([0, -1, 6e4], dtype)
            for y in (nnc.ewdiv(x, 0), nnc.ewlog(x), nnc.ewexp(x), nnc.ewsum(x, np.inf, -np.inf)):
                assert not np.isfinite(y).all()
            assert np.add(X, X).sum() == 12
        assert nnc.ewsum(np.float16([0]), 1e10) == np.inf

"""The row commands' bounds over the whole range, against x87's extended floats."""

import ml_dtypes
import numpy as np
import pytest

import nnc

pytestmark = [
    pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="long double is too short"),
    pytest.mark.parametrize("dtype", nnc.FLOATS),
    pytest.mark.parametrize("length", [2, 5, 300]),
]
ELEMENTS = 30_000


def ulps(found, exact, size=None):
    """The largest error, in units of the last place of `size`, or of each exact value."""
    info = ml_dtypes.finfo(found.dtype)
    largest, size = np.longdouble(float(info.max)), abs(exact) if size is None else size
    unit = np.ldexp(
        np.longdouble(1), np.frexp(np.maximum(size, float(info.tiny)))[1] - 1 - info.nmant
    )
    found = np.clip(found.astype(float).astype(np.longdouble), -largest, largest)
    return (abs(found - np.clip(exact, -largest, largest)) / unit).max()


def rows(dtype, length, logits):
    """Rows with any offset and any spread, as the type and as long doubles."""
    random, info = np.random.default_rng(length), ml_dtypes.finfo(dtype)
    count = ELEMENTS // length

    def sizes(low, high):
        return np.exp2(random.uniform(low, high, (count, 1)).astype(np.longdouble))

    offsets, spreads = (sizes(info.minexp - info.nmant, info.maxexp) for _ in range(2))
    kind = random.integers(0, 4, (count, 1))
    if logits:
        reach = np.log2(-info.minexp) + 1
        offsets = np.where(kind, sizes(reach - 5, reach + 2), offsets)
        spreads = np.where(random.random((count, 1)) < 0.9, sizes(-3, reach), spreads)
    else:
        spreads = np.where(kind, offsets * sizes(-info.nmant - 2, 1), spreads)
    x = random.normal(size=(count, 1)) * offsets + random.normal(size=(count, length)) * spreads
    x[::3, 1:] = x[::3, 1:2]  # equal terms make their errors add up
    x = np.clip(x, -float(info.max), float(info.max)).astype(float).astype(dtype)
    return x, x.astype(float).astype(np.longdouble)


def exact_log_softmax(x):
    terms = np.exp(gaps := x - x.max(1, keepdims=True))
    np.put_along_axis(terms, x.argmax(1, keepdims=True), 0, 1)
    return gaps - np.log1p(terms.sum(1, keepdims=True))


def bound(dtype):
    return 8 if dtype == "float64" else 4


def test_softmax_and_its_logs(dtype, length):
    x, exact = rows(dtype, length, logits=True)
    logs = exact_log_softmax(exact)
    assert ulps(nnc.softmax(x), np.exp(logs)) <= bound(dtype)
    assert ulps(nnc.log_softmax(x), logs) <= bound(dtype)
    top, rest = exact.max(1), -logs.max(1)
    # Where a negative maximum cancels the rest, the error is relative to those.
    size = np.maximum(abs(top + rest), rest)
    assert ulps(nnc.logsumexp(x, 1), top + rest, size) <= bound(dtype)


def test_losses(dtype, length):
    x, exact = rows(dtype, length, logits=True)
    logs, random = exact_log_softmax(exact), np.random.default_rng(0)
    for label in (exact.argmax(1), random.integers(0, length, len(x))):
        wanted = -logs[np.arange(len(x)), label]
        assert ulps(nnc.softmax_crossentropy(x, label), wanted) <= bound(dtype)
    soft = (random.random(x.shape) / length).astype(dtype)
    wanted = -(soft.astype(float) * logs).sum(1)
    assert ulps(nnc.softmax_crossentropy(x, soft), wanted) <= bound(dtype)
    for label in (soft, exact > 0):
        p = label.astype(float).astype(np.longdouble)
        wanted = (p * np.logaddexp(0, -exact) + (1 - p) * np.logaddexp(0, exact)).sum(1)
        assert ulps(nnc.sigmoid_binary_crossentropy(x, label), wanted) <= bound(dtype)


def test_norms(dtype, length):
    x, exact = rows(dtype, length, logits=False)
    assert ulps(nnc.reduce_norm2(x, 1), np.sqrt((exact**2).sum(1))) <= bound(dtype)
    centered = exact - exact[:, :1]
    centered -= centered.mean(1, keepdims=True)
    for epsilon in (1e-5, 1e-300):
        for found, deviations in [
            (nnc.rmsnorm(x, epsilon=epsilon), exact),
            (nnc.layer_norm(x, epsilon=epsilon), centered),
            (nnc.group_norm(x, groups=1, epsilon=epsilon), centered),
            (nnc.batch_norm(x, axis=0, epsilon=epsilon), centered),
        ]:
            wanted = deviations / np.sqrt((deviations**2).mean(1, keepdims=True) + epsilon)
            assert ulps(found, wanted, abs(wanted).max(1, keepdims=True)) <= 4

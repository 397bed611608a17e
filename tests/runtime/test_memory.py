"""Temporaries, the buffer cache, leaks and very large tensors."""

import gc
import os
import sys
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from fresh_process import answer_of
from sample_tensors import lay_out, spec

import nnc

SHAPE = (1024, 2048)
MB = 1 << 20


@pytest.fixture
def peak_of():
    """The most bytes that a call holds at once, its first run's imports aside."""

    def measure(call):
        call()
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    yield measure
    tracemalloc.stop()


def test_results_and_copies_are_seen_by_tracemalloc(peak_of):
    x = np.ones(SHAPE, np.float32)
    assert x.nbytes <= peak_of(lambda: nnc.ewneg(x)) < x.nbytes + MB
    assert x.nbytes / 2 < peak_of(lambda: nnc.ewneg(x[1:], out=x[:-1])) < x.nbytes + MB


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("layout", ["c", "fortran", "mixed"])
def test_no_full_size_temporary(peak_of, layout, dtype):
    x, y = (lay_out(np.ones(SHAPE, dtype), layout) for _ in range(2))
    small, row, column = np.ones(SHAPE, np.int8), np.ones(SHAPE[1], dtype), x[:, :1].copy()
    indices = np.arange(SHAPE[0], dtype=np.uint16) % 4
    calls = {
        "mixed types": lambda: nnc.ewsum(x, small, row, 2, out=y),
        "in place": lambda: nnc.ewprod(x, x, out=x),
        "in place, by another view": lambda: nnc.ewprod(x[...], y, out=x),
        "interleaved": lambda: nnc.ewneg(y[::2], out=y[1::2]),
        "own row": lambda: nnc.ewsub(y, np.broadcast_to(y[0], SHAPE), out=y),
        "backward in place": lambda: nnc.execute("ewexp_backward", [y, None, x], [y]),
        "passthrough": lambda: nnc.execute("ewsum_backward", [y], [y, y]),
        "broadcast gradients": lambda: nnc.execute("ewdiv_backward", [x, row, column, spec(x)]),
        "absent g": lambda: nnc.execute("ewprod_backward", [None, row, column, row, spec(x)]),
        "sums": lambda: [nnc.reduce_sum(x, axes) for axes in (None, 0, 1)],
        "scatter in place": lambda: nnc.scatter_add(y, [3, 5], row, out=y),
        "scatter of many rows": lambda: nnc.scatter_add(x[:4], indices, y),
        "scatter gradient": lambda: nnc.execute(
            "scatter_add_backward", [x[:4], None, indices, spec(row)]
        ),
    }
    peaks = {label: peak_of(call) for label, call in calls.items()}
    assert {label: peak for label, peak in peaks.items() if peak > 1.5 * MB} == {}


@pytest.mark.parametrize("dtype", ["float16", ">f4"])
@pytest.mark.parametrize(
    ("shape", "step"), [((1 << 24,), 5), ((1 << 24,), 80), ((1 << 18, 64), 1), ((2, 1 << 23), 1)]
)
def test_a_large_scatter_copies_only_part_of_its_target(peak_of, shape, step, dtype):
    y, indices = np.zeros(shape, dtype), np.arange(0, shape[0], step)
    assert peak_of(lambda: nnc.scatter_add(y, indices, 1, out=y)) < y.nbytes * 0.55
    assert (y[indices] == 2).all()
    assert np.count_nonzero(y) == y[indices].size


def test_results_start_on_a_cache_line():
    assert {nnc.ewneg(np.ones(n)).ctypes.data % 64 for n in range(200, 9000, 77)} == {0}


@pytest.mark.parametrize("size", [0, 3, 3000])
def test_a_result_can_be_frozen_and_thawed(size):
    y = nnc.ewneg(np.ones(size))
    y.flags.writeable = False
    y.flags.writeable = True
    assert (nnc.ewneg(y, out=y) == 1).all()


def test_freed_results_are_reused_until_the_cache_is_emptied():
    x = np.ones(MB, np.int8)
    gc.collect()
    nnc.empty_cache()
    y = nnc.ewneg(x)
    address = y.ctypes.data
    assert nnc.info()["cache_bytes"] == 0
    del y
    assert nnc.info()["cache_bytes"] >= MB
    assert nnc.ewneg(x).ctypes.data == address
    nnc.empty_cache()
    assert nnc.info()["cache_bytes"] == 0


@pytest.mark.parametrize(
    "keep",
    [
        lambda y: y[5:][::2],
        memoryview,
        lambda y: np.from_dlpack(y),
        lambda y: np.frombuffer(y),
        lambda y: y.flat,
    ],
)
def test_memory_that_is_still_referenced_is_not_handed_out(keep):
    x = np.ones(10_000)
    kept = keep(nnc.ewneg(x))
    others = [nnc.ewsum(x, 4) for _ in range(3)]
    nnc.empty_cache()
    others += [nnc.ewsum(x, 4) for _ in range(3)]
    assert set(kept) == {-1}


@pytest.mark.parametrize("megabytes", [0, 3])
def test_the_cache_keeps_to_its_limit(megabytes):
    code = """
        import numpy as np, nnc
        x, held = np.ones(5 << 20, np.int8), []
        for size in np.random.default_rng(0).integers(10, 23, 40):
            results = [nnc.ewneg(x[: 1 << size]) for _ in range(200 if size < 14 else 4)]
            assert all(y[0] == y[-1] == -1 for y in results)
            del results
            held.append(nnc.info()["cache_bytes"])
        answer = max(held), nnc.info()["cache_limit_bytes"]
    """
    held, limit = answer_of(code, NNC_CACHE_MB=str(megabytes))
    assert limit / 2 <= held <= limit == megabytes * MB


def test_the_cache_stays_near_the_most_that_was_alive():
    code = """
        import numpy as np, nnc
        answer = 0
        for size in range(2_000_000, 20_000_000, 400_000):
            nnc.ewneg(np.broadcast_to(np.int8(1), size))
            answer = max(answer, nnc.info()["cache_bytes"] / size)
    """
    assert 1 <= answer_of(code) <= 3


def test_a_million_small_calls_leave_nothing_behind():
    x, y, half, wide = np.ones(4), np.ones(4), np.ones(4, "bfloat16"), np.ones((2, 200))
    indices, frozen, shape_only = np.array([0, 9]), np.broadcast_to(x, 4), spec(x)
    number, axes = float("2.5"), [0]
    quick = [
        lambda: nnc.ewexp(x),
        lambda: nnc.ewsum(x, x, half, out=y),
        lambda: nnc.ewprod(half, number),
        lambda: nnc.ewneg(wide),
        lambda: nnc.reduce_sum(wide, axes),
        lambda: nnc.execute("ewdiv_backward", [None, shape_only, x, None], 0b01),
        lambda: nnc.execute("ewprod_backward", [x, x, number, x, x]),
        lambda: nnc.ewneg(y, out=y),
    ]
    slow_or_failing = [
        lambda: nnc.ewneg(y[::-1], out=y),
        lambda: nnc.scatter_add(half, axes, x[0]),
        lambda: nnc.ewsum(x, wide),
        lambda: nnc.ewneg(x, out=frozen),
        lambda: nnc.ewneg(x, half),
        lambda: nnc.ewneg([x, number]),
        lambda: nnc.ewsum(indices, 2**70),
        lambda: nnc.scatter_add(x, indices, number, out=y),
        lambda: nnc.broadcast_to(number, 2**62),
    ]

    def run(rounds):
        for call in quick:
            for _ in range(125 * rounds):
                call()
        for call in slow_or_failing * rounds:
            with suppress(nnc.Error):
                call()
        gc.collect()
        watched = x, y, half, wide, indices, frozen, shape_only, number, axes, x.dtype, half.dtype
        return [sys.getrefcount(item) for item in watched], sys.getallocatedblocks()

    (counts, blocks), (later_counts, later_blocks) = run(20), run(1000)
    assert later_counts == counts
    assert later_blocks - blocks < 500


def test_ten_thousand_shapes_leave_memory_flat():
    code = """
        import gc, sys, numpy as np, nnc.runtime.dispatch
        x, blocks = np.ones((101, 100), np.float32), np.zeros(10_000, int)
        nnc.runtime.dispatch.kinds.budget = 1000
        references = sys.getrefcount(x)
        for number in range(10_000):
            part = x[: 2 + number // 100, : 1 + number % 100]
            nnc.reduce_sum(nnc.ewsum(part, part[0]), 0)
            blocks[number] = sys.getallocatedblocks()
        del part
        answer = int(blocks.max() - blocks[:2500].max()), sys.getrefcount(x) - references
    """
    growth, references = answer_of(code)
    # The bounded caches fill and empty out of step. A block lost for each shape would be 7,500.
    assert growth < 4000
    assert references == 0


class TestPast2To31Elements:
    COUNT = 2**31 + 1003

    pytestmark = pytest.mark.skipif(
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") < 6 << 30,
        reason="it needs 6 GB of memory",
    )

    def test_elementwise(self):
        x = np.zeros(self.COUNT, np.int8)
        x[[0, 2**31 - 1, 2**31, -1]] = 1, 2, 3, 4
        nnc.ewsub(x, 5, out=x)
        assert x[[0, 2**31 - 1, 2**31, -1]].tolist() == [-4, -3, -2, -1]
        assert np.count_nonzero(x) == nnc.size(x) == self.COUNT
        assert nnc.ewneg(x[:: 2**31]).tolist() == [4, 2]

    def test_sum(self):
        assert nnc.reduce_sum(np.broadcast_to(np.int64(3), self.COUNT)) == 3 * self.COUNT

    def test_scatter(self):
        x = np.zeros(self.COUNT, np.int8)
        nnc.scatter_add(x, [2**31 + 1, -1, 2**31 + 1], np.int8([1, 2, 3]), out=x)
        nnc.scatter_add(x, np.int32([-1]), np.int8(5), out=x)
        assert (x[2**31 + 1], x[-1], x[1]) == (4, 7, 0)

"""Thread settings, callers on many threads, and new processes."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fingerprints import fingerprint, reference_fingerprint
from fresh_process import answer_of

import nnc
from nnc.runtime.cpu.limits import usable_cores

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@linux_only
@pytest.mark.parametrize(
    ("setting", "threads"), [("1", 1), ("3", 3), (" 4,2", 4), ("0", 0), ("many", 0), (None, 0)]
)
def test_omp_num_threads_limits_the_threads_that_start(setting, threads):
    code = """
        import os, numpy as np, nnc
        x = np.ones(1 << 20)
        before = len(os.listdir("/proc/self/task"))
        def used(x, **options):
            nnc.ewexp(x, **options)
            return len(os.listdir("/proc/self/task")) - before + 1
        answer = used(x[:100]), used(x, backend="cpu_ref"), used(x), nnc.info()["threads"]
    """
    threads = threads or min(usable_cores(), 256)
    assert answer_of(code, OMP_NUM_THREADS=setting) == [1, 1, threads, threads]


def test_set_threads():
    for count in (1, 5, np.int64(2)):
        nnc.set_threads(count)
        assert nnc.info()["threads"] == count
    for bad in (0, -1, 1.5, "2", None):
        with pytest.raises(nnc.ArgumentError, match="thread count"):
            nnc.set_threads(bad)
    assert nnc.info()["threads"] == 2


@pytest.mark.parametrize(("name", "value"), [("NNC_CPU_LEVEL", "v9"), ("NNC_CACHE_MB", "-1")])
def test_a_bad_setting_is_named(name, value):
    code = """
        import nnc
        try:
            nnc.info()
        except nnc.Error as error:
            answer = str(error)
    """
    assert f"{name} is {value!r}" in answer_of(code, **{name: value})


def test_a_level_that_the_machine_lacks_is_not_chosen():
    level = answer_of("import nnc; answer = nnc.info()['cpu_level']", NNC_CPU_LEVEL="v4")
    assert level == nnc.info()["cpu_levels"][-1]


@pytest.fixture
def switch_interval():
    before = sys.getswitchinterval()
    yield sys.setswitchinterval
    sys.setswitchinterval(before)


def test_eight_threads_at_once(switch_interval):
    expected, start = reference_fingerprint(), threading.Barrier(8)

    def work(number):
        start.wait()
        nnc.set_threads(2 + number % 3)
        for size in range(1, 300):
            x = np.full((size % 7, 50), number, nnc.NUMBERS[(number + size) % 12])
            y = nnc.ewsum(x, x[:1], 1)
            assert (y.shape, y.dtype) == (x.shape, x.dtype)
            assert (y == 2 * number + 1).all()
        nnc.empty_cache()
        return fingerprint()

    switch_interval(1e-5)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [expected] * 8


def test_large_calls_release_the_gil(switch_interval):
    x, go, ran = np.ones(1 << 20), threading.Event(), []
    nnc.ewexp(x, out=(y := np.empty_like(x)))
    switch_interval(1000)  # so the other thread runs only when this one lets it
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    other.start()
    go.set()
    for _ in range(2000):
        if not ran:
            nnc.ewexp(x, out=y)
    assert ran
    other.join()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_process_pools_after_a_threaded_call(method):
    code = f"""
        import multiprocessing
        from fingerprints import fingerprint
        answer = [fingerprint()]
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            answer += pool.map_async(fingerprint, [None, None]).get(300)
        answer.append(fingerprint())
    """
    assert answer_of(code, OMP_NUM_THREADS="3") == [reference_fingerprint()] * 4


def test_forks_while_another_thread_is_in_a_call():
    code = """
        import os, signal, threading, numpy as np, nnc
        x, done, right = np.ones(1 << 19), threading.Event(), set()
        def call():
            return bool(nnc.reduce_sum(nnc.ewsum(x, x)) == 1 << 20)
        def keep_calling():
            while not done.is_set():
                right.add(call())
        call()
        (thread := threading.Thread(target=keep_calling)).start()
        for _ in range(15):
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit(not call())
            right.add(os.waitpid(child, 0)[1] == 0)
        done.set()
        thread.join()
        answer = list(right)
    """
    assert answer_of(code, OMP_NUM_THREADS="3") == [True]

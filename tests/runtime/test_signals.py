"""Signals reach the program's own threads, and end long calls."""

import sys

import numpy as np
import pytest
from fresh_process import answer_of

import nnc

# Each would take from minutes to years.
ENDLESS = [
    "nnc.reduce_sum(ones((10**6, 10**6)))",
    "nnc.reduce_sum(ones((10**6, 10**6)), 1)",
    "nnc.reduce_sum(ones((10**8, 10**7)), 0)",
    "nnc.reduce_sum(ones(10**14))",
    "nnc.execute('ewdiv_backward', [ones((10**6, 10**6)), one, one, ones((10**6, 10**6))])",
    "nnc.logsumexp(ones((10**7, 10**4)), 1)",
    "nnc.ewprod(*[ones(10**8, 'int8')] * 3000)",
    "nnc.scatter_add(np.ones((2, 10**6)), np.zeros(10**6, int), np.ones(10**6))",
    "nnc.gemm(ones(10**14), ones(10**14))",
    "nnc.gemm(ones((3000, 10**9)), ones((10**9, 3000)))",
    "nnc.max_pool(ones((1, 1, 2 * 10**6)), kernel_shape=10**6)",
    "nnc.scatter_add(np.ones(2), ones(10**12, 'int64'), 1)",
]


@pytest.mark.parametrize("threads", ["1", "3"])
def test_a_handler_that_raises_ends_a_long_call(threads):
    code = f"""
        import faulthandler, signal, numpy as np, nnc
        faulthandler.dump_traceback_later(120, exit=True)
        one = np.float32(1)
        def ones(shape, dtype="float32"):
            return np.broadcast_to(np.ones((), dtype), shape)
        signal.signal(signal.SIGPROF, signal.default_int_handler)
        nnc.reduce_sum(one), nnc.scatter_add([1], 0, 1)
        answer = []
        for call in {ENDLESS!r}:
            try:
                signal.setitimer(signal.ITIMER_PROF, 0.15)
                eval("lambda: " + call)()
            except KeyboardInterrupt:
                answer.append(float(nnc.reduce_sum(ones(10**6))))
    """
    assert answer_of(code, OMP_NUM_THREADS=threads) == [1e6] * len(ENDLESS)


def test_a_handler_may_call_nnc_and_fork_while_a_call_goes_on():
    code = """
        import os, signal, numpy as np, nnc
        x, seen = np.broadcast_to(np.int64(1), (30_000, 30_000)), set()
        def handler(*_):
            if not (child := os.fork()):
                os._exit(0)
            seen.add(int(nnc.reduce_sum(x[:100])) + os.waitpid(child, 0)[1])
        nnc.reduce_sum(x[:100])
        signal.signal(signal.SIGPROF, handler)
        signal.setitimer(signal.ITIMER_PROF, 0.01)
        answer = int(nnc.reduce_sum(x)), list(seen)
    """
    assert answer_of(code, OMP_NUM_THREADS="3") == [900_000_000, [3_000_000]]


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on how Linux picks a thread")
def test_workers_leave_a_blocked_signal_for_sigwait():
    code = """
        import os, signal, time, numpy as np, nnc
        nnc.ewexp(np.ones(1 << 20))
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        os.kill(os.getpid(), signal.SIGUSR1)
        time.sleep(0.05)
        answer = signal.sigwait([signal.SIGUSR1]) == signal.SIGUSR1
    """
    assert answer_of(code, OMP_NUM_THREADS="3", OPENBLAS_NUM_THREADS="1")


def test_a_scatter_in_batches_keeps_its_order():
    random = np.random.default_rng(0)
    indices = random.integers(0, 1000, 6_000_000, np.int32)
    order = np.arange(indices.size, dtype=np.int32)
    last = np.zeros(1000, np.int32)
    np.maximum.at(last, indices, order)
    assert (nnc.scatter_update(np.zeros(1000, np.int32), indices, order) == last).all()

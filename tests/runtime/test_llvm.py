"""The LLVM backend gives the bits of `cpu`, and takes over without anyone waiting for it."""

import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import row_samples
from fingerprints import reference_fingerprint
from fresh_process import answer_of, run_nnc, run_python
from sample_tensors import any_bits, assert_same_bits

import nnc

LEVELS = [level for level in nnc.info()["cpu_levels"] if level != "baseline"]
needs_llvm = pytest.mark.skipif(
    not (find_spec("llvmlite") and nnc.info()["cpu_level"] in LEVELS),
    reason="needs llvmlite, and AVX2 or AVX-512",
)
# `work` runs a fused pass for far longer than it takes to compile it.
PRELUDE = """
import os, sys, threading
import numpy as np
import nnc

x = np.linspace(-90, 90, 100_003, dtype="float32")
f = nnc.jit(lambda x: np.exp(x) * x + np.tanh(x * x))
first = f(x)

def work():
    for _ in range(2000):
        assert f(x).tobytes() == first.tobytes()

def compiled():
    for thread in threading.enumerate():
        if thread.name == "nnc-llvm":
            thread.join()
    return nnc.info()["llvm_loops"]
"""
WITHOUT_LLVMLITE = "import sys; sys.modules['llvmlite'] = None"


@needs_llvm
@pytest.mark.parametrize("level", LEVELS)
def test_every_formula_has_the_same_bits(level):
    code = "import nnc, fingerprints; answer = fingerprints.fingerprint(), nnc.info()['llvm_loops']"
    found, loops = answer_of(code, NNC_CPU_LEVEL=level, NNC_LLVM="always")
    assert found == reference_fingerprint()
    assert loops > 100


@needs_llvm
@pytest.mark.parametrize("level", LEVELS)
def test_loops_over_rows_have_the_same_bits(level):
    code = "import row_samples; answer = row_samples.checksums()"
    assert answer_of(code, NNC_CPU_LEVEL=level, NNC_LLVM="always") == row_samples.checksums()


@needs_llvm
def test_a_row_pass_that_has_run_long_is_compiled():
    rows = "x = x[:100_000].reshape(400, 250); f = nnc.softmax; first = f(x)\n"
    code = PRELUDE + rows + "for _ in range(5): work()\nanswer = compiled(); work()"
    assert answer_of(code, NNC_LLVM=None) > 0


@needs_llvm
def test_the_bits_of_version_0_1():
    pinned = json.loads((Path(__file__).parents[1] / "data" / "checksums-0.1.json").read_text())
    code = "import pinned_calls; answer = pinned_calls.checksums()"
    assert answer_of(code, NNC_LLVM="always") == pinned


@needs_llvm
@pytest.mark.parametrize("length", [1, 31, 32, 63, 64, 65, 127, 1000])
def test_by_name_on_any_length_and_in_place(length):
    a, b = (any_bits(np.random.default_rng(seed), (length,), "float32") for seed in (0, 1))
    assert_same_bits(nnc.pow(a, 1.5, backend="llvm"), nnc.pow(a, 1.5, backend="cpu_ref"))
    expected = nnc.ewdiv(a, b, backend="cpu_ref")
    assert_same_bits(nnc.ewdiv(a, b, out=a, backend="llvm"), expected)


@needs_llvm
def test_a_pass_that_has_run_long_is_compiled():
    code = PRELUDE + "answer = ['llvmlite' in sys.modules]; work(); answer += [compiled()]; work()"
    assert answer_of(code, NNC_LLVM=None) == [False, 1]


@needs_llvm
def test_a_fork_during_compiling_leaves_a_child_that_works():
    fork = """
while not any(thread.name == "nnc-llvm" for thread in threading.enumerate()) and not compiled():
    f(x)
if not (child := os.fork()):
    import signal; signal.alarm(60)
    work()
    os._exit(nnc.ewexp(x, backend="llvm").tobytes() != nnc.ewexp(x).tobytes())
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    run_python(PRELUDE + fork, NNC_LLVM=None)


def test_it_can_be_turned_off():
    code = PRELUDE + "work(); answer = compiled(), 'llvmlite' in sys.modules"
    assert answer_of(code, NNC_LLVM="0") == [0, False]


def test_without_llvmlite_only_the_name_is_refused():
    refusal = """
work()
try:
    nnc.ewexp(x, backend="llvm")
except nnc.BackendError as error:
    answer = compiled(), "pip install '.[llvm]'" in str(error)
"""
    assert answer_of(WITHOUT_LLVMLITE + PRELUDE + refusal, NNC_LLVM=None) == [0, True]


def test_an_unknown_setting_is_refused(monkeypatch):
    monkeypatch.setenv("NNC_LLVM", "sometimes")
    assert "NNC_LLVM is 'sometimes', but must be 0, auto or always" in run_nnc("info").stderr


@needs_llvm
def test_the_source_that_show_prints_is_valid():
    import llvmlite.binding

    source = run_nnc("show", "ewexp", "--source", "llvm").stdout
    llvmlite.binding.parse_assembly(source).verify()
    assert "@llvm.fma" in source

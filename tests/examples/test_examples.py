"""The scripts in examples/ run, and what they print is right."""

import ast
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nnc

EXAMPLES = Path(__file__).parents[2] / "examples"


def printed_values(script, capsys):
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    pairs = (line.split(" = ") for line in capsys.readouterr().out.splitlines() if " = " in line)
    return {name: ast.literal_eval(text) for name, text in pairs}


def test_gradient_descent_finds_the_curve(capsys):
    found = printed_values("fit_curve.py", capsys)
    assert found == pytest.approx({"height": 2, "rate": 1.5, "floor": 0.5}, abs=0.01)


def test_the_toy_autodiff_gives_the_derivatives(capsys):
    found = printed_values("toy_autodiff.py", capsys)
    a, b = np.array([[0.0, 1], [2, 3]]), np.array([1.0, 2])
    total = np.exp(a) + b
    np.testing.assert_allclose(found["da"], np.exp(a) / total / b, atol=1e-6)
    db = (1 / total / b - np.log(total) / b**2).sum(0)
    np.testing.assert_allclose(found["db"], db, atol=1e-6)


def test_the_toy_autodiff_keeps_only_what_the_plan_reads():
    toy = runpy.run_path(str(EXAMPLES / "toy_autodiff.py"))
    tape, a, b = toy["Tape"](), toy["variable"]([3]), toy["Tensor"](np.array([1.0, 2, 4]))
    y = tape.call("ewdiv", a, b)
    saved_a, saved_b, saved_y = tape.records[0].saved
    assert (saved_a, saved_y) == (nnc.TensorSpec((1,), "float64"), None)
    assert saved_b is b.array
    assert tape.gradients(y, [a])[0].tolist() == [1.75]
    with pytest.raises(ValueError, match="b"):
        tape.call("ewdiv", a)


def test_newtons_method_fits_the_table(capsys):
    pytest.importorskip("pandas")
    pytest.importorskip("scipy")
    found = printed_values("fit_table.py", capsys)
    truth = {"floor": 0.1, "height": 2.0, "log_midpoint": 1.2, "slope": 1.5}
    assert found == pytest.approx(truth, abs=0.02)


def test_the_network_learns_digits_with_the_same_bits_on_any_threads_and_level():
    pytest.importorskip("sklearn")

    def train(**settings):
        script = [sys.executable, EXAMPLES / "train_digits.py"]
        return subprocess.check_output(script, env=os.environ | settings, text=True)

    level = "v3" if nnc.info()["cpu_level"] == "v4" else nnc.info()["cpu_level"]
    printed = train(OMP_NUM_THREADS="1", NNC_CPU_LEVEL=level)
    assert printed == train(OMP_NUM_THREADS=str(max(os.cpu_count(), 2)))
    found = dict(line.split(" = ") for line in printed.splitlines())
    assert float(found["accuracy"]) >= 0.97
    assert found["traces"] == "1"

"""Auditing other programs."""

import os
import select
import shutil
import subprocess
from pathlib import Path

import pytest

import nnc
from nnc.verify import ProbeError, audit


def build(folder, *flags):
    compiler = shutil.which("cc") or pytest.skip("no C compiler")
    program = folder / "divide probe"
    source = Path(__file__).with_name("divide_probe.c")
    subprocess.run([compiler, "-O1", *flags, source, "-o", program], check=True)
    return [str(program)]


def test_the_textbook_divisor_gradient_fails(tmp_path):
    report = audit("ewdiv", probe=build(tmp_path), samples=8192)
    assert [tally.passed for tally in report.outputs.values()] == [True, True, False]
    assert report.outputs["db"].lost_share > 0.1
    assert not report.passed


def test_the_same_formula_in_double_passes(tmp_path):
    assert audit("ewdiv", probe=build(tmp_path, "-DWIDE"), samples=8192).passed


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo no license >&2; exit 7", "crashed with exit status 7; it said: no license"),
        ("kill -KILL $$", "crashed with signal 9"),
        ("true", "too little"),
        ("echo hello", "nonsense"),
        ("yes", "nonsense"),
        ("yes 0", "nonsense"),
    ],
)
def test_a_broken_probe_is_named(script, message):
    with pytest.raises(ProbeError, match=message):
        audit("ewdiv", probe=["sh", "-c", script], samples=64)


@pytest.mark.parametrize("script", ["sleep 60", "exec >&- 2>&-; sleep 60", "yes >&2", "yes ''"])
def test_a_probe_that_hangs_is_stopped(script):
    with pytest.raises(ProbeError, match=r"hung.* 0\.2 s"):
        audit("ewdiv", probe=["sh", "-c", script], samples=64, timeout=0.2)


@pytest.mark.parametrize(("then", "message"), [("yes 0", "too much"), ("exit 1", "exit status 1")])
def test_right_lines_do_not_excuse_what_follows(tmp_path, then, message):
    with pytest.raises(ProbeError, match=message):
        audit("ewdiv", probe=["sh", "-c", f'"$0"; {then}', *build(tmp_path)], samples=64)


def test_the_children_of_a_probe_end_with_it(tmp_path):
    os.mkfifo(held := tmp_path / "held")
    with open(os.open(held, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
        script = 'exec 3>"$0"; sleep 60 & echo nonsense; wait'
        with pytest.raises(ProbeError, match="nonsense"):
            audit("ewdiv", probe=["sh", "-c", script, str(held)], samples=64)
        assert select.select([pipe], [], [], 30)[0]
        assert pipe.read() == b""  # no writer is left


def test_a_missing_program_is_a_wrong_call(tmp_path):
    with pytest.raises(nnc.ArgumentError, match=r"cannot start.*absent"):
        audit("ewdiv", probe=[str(tmp_path / "absent")], samples=64)

import os
import select
import shlex
import signal
import subprocess
import sys

import pytest
from cli_calls import call, report
from fresh_process import NNC


def test_nnc_passes_through_its_own_probe():
    probe = shlex.join([*NNC, "probe", "ewdiv"])
    said = call(["audit", "ewdiv", "--samples", "4096", "--probe", probe])
    assert said.startswith("ewdiv, float32, probe: 4,096 rows")
    assert said.endswith("passed\n")


def test_a_failure_shows_the_worst_inputs():
    said = call("audit ewdiv --target numpy --samples 4096", 1)
    assert said.count("db is inf ULP off at a = ") == 3
    assert said.endswith("FAILED\n")


def test_json():
    found = report("audit ewdiv --target numpy --samples 4096", 1)
    assert (found["passed"], found["rows"], found["changed_inputs"]) == (False, 4096, 0)
    assert [x["passed"] for x in found["outputs"].values()] == [True, True, False]
    assert found["outputs"]["db"]["worst_ulp"] == "inf"
    assert list(found["outputs"]["db"]["worst"][0]["operands"]) == ["a", "b", "g"]


def test_max_ulp_replaces_the_declared_bound():
    assert "under 1" in call("audit ewexp --samples 4096")
    call("audit ewexp --samples 4096 --max-ulp 0.25", 1)


def test_exhaustive():
    assert report("audit ewlog --exhaustive --dtype bfloat16")["rows"] == 65_536


def test_plot(tmp_path):
    call(["audit", "ewdiv", "--samples", "256", "--plot", str(tmp_path / "errors.png")])
    assert (tmp_path / "errors.png").read_bytes().startswith(b"\x89PNG")


def test_a_failed_run_leaves_the_old_plot(tmp_path):
    (plot := tmp_path / "errors.png").write_text("old")
    assert "too little" in call(["audit", "ewdiv", "--probe", "true", "--plot", str(plot)], 1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_probe_gets_no_shell(tmp_path):
    said = call(["audit", "ewdiv", "--samples", "64", "--probe", f"echo $HOME > {tmp_path}/x"], 1)
    assert "'$HOME'" in said
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ewdiv --exhaustive", "one input"),
        ("svd", "only element-wise"),
        ("ewexp --plot errors.jpg", ".png"),
        ("ewexp --plot absent/errors.png", "No such file"),
        ("ewexp --probe '\"'", "No closing quotation"),
        ("ewexp --probe ''", "empty"),
        ("ewexp --probe ./absent", "cannot start"),
        ("ewexp --target numpy --probe true", "one of"),
        ("ewexp --timeout nan", "positive"),
        ("ewexp --param base=2", "no parameter"),
    ],
)
def test_wrong_calls(arguments, message):
    assert message in call(f"audit {arguments}", 2)


def interrupt(process):
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[1].endswith(b"Error: interrupted\n")
    assert process.returncode == 130


def start(*arguments, **options):
    # A test run in the background ignores interrupts, and its children would too.
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    script = f"{listen}; import nnc.cli; nnc.cli.main()"
    argv = [sys.executable, "-c", script, "audit", *map(str, arguments)]
    return subprocess.Popen(argv, stderr=subprocess.PIPE, **options)


def test_ctrl_c_ends_an_exhaustive_run_and_leaves_no_file(tmp_path):
    with start("ewexp", "--exhaustive", "--plot", "errors.png", cwd=tmp_path) as process:
        assert process.stderr.readline().startswith(b"auditing")
        interrupt(process)
    assert not list(tmp_path.iterdir())


def test_ctrl_c_ends_the_probe_too(tmp_path):
    os.mkfifo(held := tmp_path / "held")
    probe = shlex.join(
        ["sh", "-c", 'exec 3>"$0"; yes "" | head -c 200000; echo >&3; sleep 99', str(held)]
    )
    with open(os.open(held, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
        with start("ewexp", "--probe", probe) as process:
            assert select.select([pipe], [], [], 60)[0]
            assert pipe.read(1) == b"\n"
            interrupt(process)
        assert select.select([pipe], [], [], 60)[0]
        assert pipe.read() == b""  # no writer is left

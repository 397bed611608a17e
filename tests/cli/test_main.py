import os
import resource
import signal
import subprocess

import pytest
from cli_calls import call
from fresh_process import NNC, run_nnc, run_python

import nnc
from nnc.cli.group import SUBCOMMANDS
from nnc.registry.text import printable


def command_file(folder, body):
    path = folder / "mine.py"
    path.write_text(
        "import nnc\n"
        "mine = nnc.register_command(name='mine', inputs='x', outputs='y')(lambda: None)\n"
        "@nnc.register_backend(mine)\n"
        "def kernel(inputs, outputs):\n"
        f"    {body}\n"
    )
    return path


def test_help_lists_every_subcommand_and_each_has_its_own():
    listed = call("--help")
    for name in SUBCOMMANDS:
        assert f"\n  {name} " in listed
        assert f" {name} [OPTIONS]" in call([name, "-h"])


def test_version():
    assert call("--version") == f"nnc {nnc.__version__}\n"


def test_unknown_names_get_a_suggestion():
    assert "did you mean 'validate'" in call("valdate", 2)
    assert "did you mean 'ewdiv'" in call("show ewdvi", 2)
    assert "did you mean 'axes'" in call("run reduce_sum 1 --param axis=0", 2)
    assert "did you mean 'updates'" in call("run scatter_add update=1", 2)
    assert "--json" in call("run ewneg 1 --jsn", 2)


@pytest.mark.parametrize(
    "line",
    ["validate ewdiv --inputs 1 --outputs y", "list", "plan ewdiv", "infer ewneg 1", "--help"],
)
def test_what_runs_nothing_does_not_import_numpy(line):
    run_python(f"""
        import sys
        from nnc.cli import main
        main({line!r}.split(), standalone_mode=False)
        assert "numpy" not in sys.modules
    """)


def test_an_error_in_a_users_kernel_is_a_message(tmp_path):
    path = command_file(tmp_path, "1 / 0")
    done = run_nnc("--load", path, "run", "mine", "1")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert done.stderr.startswith("Error: ZeroDivisionError")
    traced = run_nnc("--load", path, "run", "mine", "1", env={**os.environ, "NNC_TRACEBACK": "1"})
    assert "mine.py" in traced.stderr


def test_a_loaded_file_imports_its_neighbours_and_each_runs_once(tmp_path):
    path = command_file(tmp_path, "outputs[0][...] = 7")
    (tmp_path / "first.py").write_text("import mine")
    done = run_nnc("--load", tmp_path / "first.py", "--load", path, "run", "mine", "1")
    assert (done.stderr, done.returncode) == ("", 0)


@pytest.mark.parametrize("name", ["TERM", "HUP"])
def test_terminating_an_audit_ends_its_probe(name, tmp_path):
    probe = f"sh -c 'echo $$ > pid; sleep 0.2; kill -{name} $PPID; exec sleep 20'"
    number = signal.Signals[f"SIG{name}"]
    done = run_nnc(
        *("audit", "ewneg", "--samples", "64", "--probe", probe),
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    assert (done.returncode, done.stderr) == (-number, "")
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_a_result_too_large_for_memory_is_a_message():
    output = call("run broadcast_to 1.0 --param shape=1073741824,536870912", 1)
    assert output.startswith("Error: out of memory")


def test_a_closed_pipe_ends_quietly():
    read_end, write_end = os.pipe()
    os.close(read_end)
    done = run_nnc("list", stdout=write_end)
    os.close(write_end)
    assert (done.returncode, done.stderr) == (1, "")


def test_a_report_to_a_full_disk_is_one_message(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # the limit would cut .pyc files short
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with open(tmp_path / "report", "w") as file:
        done = run_nnc(
            "list",
            stdout=file,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
        )
    assert (done.returncode, done.stderr) == (1, "Error: File too large\n")


def test_ctrl_c_ends_a_run_that_is_inside_compiled_code(tmp_path):
    path = command_file(tmp_path, "print(flush=True); sum(range(10**15))")
    with subprocess.Popen(
        [*NNC, "--load", path, "run", "mine", "1", "-o", tmp_path / "y.npy"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT
        finally:
            process.kill()
        assert process.stderr.read() == b""
    assert not (tmp_path / "y.npy").exists()


def test_ctrl_c_elsewhere_is_a_message(monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(nnc.api, "list_commands", interrupt)
    assert call("list", 130) == "Error: interrupted\n"


def test_names_cannot_drive_the_terminal():
    assert printable("größe\x1b[2J\n\u202e\udcff") == "größe\\x1b[2J\\n\\u202e\\udcff"
    assert "\\x1b]0;x\\x07.npy" in call(["run", "ewneg", "\x1b]0;x\x07.npy"], 2)

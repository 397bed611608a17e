"""Where `nnc run -o` writes, in which format, and what a replaced file keeps."""

import errno
import io
import json
import os
import pty
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from cli_calls import call
from fresh_process import run_nnc

from nnc.runtime.atomic import atomic_write

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_standard_output_is_appended_to(name):
    Path("log").write_bytes(b"old\n")
    with open("log", "ab") as log:
        assert run_nnc("run", "ewneg", "[1]", "-o", name, stdout=log).returncode == 0
    old, new = Path("log").read_bytes().split(b"\n", 1)
    assert (old, np.load(io.BytesIO(new)).tolist()) == (b"old", [-1])


@linux_only
@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("table", ["/dev/fd", "/proc/self/fd", "/proc/thread-self/fd", "fds"])
def test_a_descriptor_is_written_where_it_stands(table, linked):
    os.symlink("/dev/fd", "fds")
    with open("log", "wb", buffering=0) as log:
        log.write(b"before\n")
        os.symlink(name := f"{table}/{log.fileno()}", "link")
        call(f"run ewneg [1] --format txt -o {'link' if linked else name}")
        log.write(b"after\n")
    assert Path("log").read_text() == "before\n-1\nafter\n"


def test_a_descriptor_that_cannot_be_written_is_refused():
    Path("kept").write_text("old")
    with open("kept") as file:
        assert "reading only" in call(f"run ewneg [1] -o /dev/fd/{file.fileno()}", 2)
        closed = file.fileno()
    assert "Bad file" in call(f"run ewsub_backward 1.0 -o a.npy -o /dev/fd/{closed}", 2)
    assert (os.listdir(), Path("kept").read_text()) == (["kept"], "old")


def test_binary_goes_to_no_terminal():
    master, terminal = pty.openpty()
    assert "terminal" in call(f"run ewneg [1] -o /dev/fd/{terminal}", 2)
    os.close(master)
    os.close(terminal)


def test_one_place_takes_one_output():
    Path("a.npy").touch()
    os.link("a.npy", "b.npy")
    assert "two outputs" in call("run ewsub_backward 1.0 -o a.npy -o b.npy", 2)
    assert "two outputs" in call("run ewsub_backward 1.0 -o - -o /dev/stdout", 2)
    assert "--json" in call("run ewneg 1 -o - --json", 2)


@pytest.mark.parametrize(("name", "separator"), [("y.csv", ","), ("Y.TSV", "\t"), ("y.txt", " ")])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_a_table_keeps_every_value(name, separator, dtype):
    Path(name).write_text("old")
    call(f"run ewdiv {dtype}:[[1,-0.0,1e-4],[inf,nan,200]] 3 -o {name}")
    expected = np.array([[1, -0.0, 1e-4], [np.inf, np.nan, 200]], dtype) / np.array(3, dtype)
    found = np.loadtxt(name, delimiter=separator).astype(dtype)
    np.testing.assert_array_equal(found.astype(float), expected.astype(float))


def test_text_of_other_ranks():
    assert call("run ewneg 5 -o - --format csv") == "-5\n"
    assert call(f"run ewneg [{2**63 - 1},2] -o - --format csv") == f"-{2**63 - 1}\n-2\n"
    assert "(1, 1, 1)" in call("run ewneg [[[1]]] -o y.csv", 2)
    call("run ewneg [[[1,inf]]] -o y.json")
    written = json.loads(Path("y.json").read_text())
    assert written == {"shape": [1, 1, 2], "dtype": "float64", "values": [[[-1, "-inf"]]]}


@pytest.mark.parametrize("name", ["notes.md", "y.npz", "model.onnx", "y.npy.gz", "README"])
def test_a_file_of_another_kind_is_left_alone(name):
    Path(name).write_text("old")
    assert "--format" in call(f"run ewneg 1 -o {name}", 2)
    assert Path(name).read_text() == "old"
    call(f"run ewneg 1 -o {name} --format npy")
    assert np.load(name) == -1


def test_names_that_say_nothing_get_npy():
    assert "does not write .pt files" in call("run ewneg 1 -o y.pt", 2)
    Path("tmp.x81Kq").touch()
    for name in ["y", "y", "tmp.x81Kq"]:
        call(f"run ewneg 1 -o {name}")
        assert np.load(name) == -1


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_replaced_file_keeps_its_owner():
    Path("y.npy").touch()
    os.chown("y.npy", 1234, 5678)
    os.chmod("y.npy", 0o2750)
    call("run ewneg 1 -o y.npy")
    status = os.stat("y.npy")
    assert (status.st_uid, status.st_gid, status.st_mode & 0o7777) == (1234, 5678, 0o2750)


def test_a_file_whose_owner_cannot_be_given_is_overwritten(monkeypatch):
    def refuse(*_):
        raise PermissionError

    Path("y.npy").touch()
    inode = os.stat("y.npy").st_ino
    monkeypatch.setattr(os, "chown", refuse)
    call("run ewneg 1 -o y.npy")
    assert (np.load("y.npy"), os.stat("y.npy").st_ino, os.listdir()) == (-1, inode, ["y.npy"])


@pytest.mark.parametrize("old", ["o", "o" * 1000])
def test_hard_links_see_the_new_contents(old):
    Path("a.txt").write_text(old)
    os.link("a.txt", "b.txt")
    call("run ewneg [1,2] -o a.txt")
    assert Path("b.txt").read_text() == "-1\n-2\n"


def test_a_linked_file_with_no_room_to_grow_stays_whole(monkeypatch):
    def run_out(source, target):
        target.write(source.read(2))
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("a.txt").write_text("old")
    os.link("a.txt", "b.txt")
    monkeypatch.setattr(shutil, "copyfileobj", run_out)
    assert "a.txt: No space" in call("run ewneg [1,2,3] -o a.txt", 1)
    assert (Path("b.txt").read_text(), len(os.listdir())) == ("old", 2)


def test_ctrl_c_between_two_renames_lets_both_happen(monkeypatch):
    def interrupted(*paths):
        monkeypatch.setattr(os, "replace", replace)
        replace(*paths)
        raise KeyboardInterrupt

    replace = os.replace
    monkeypatch.setattr(os, "replace", interrupted)
    call("run ewsub_backward 1.0 -o a.npy -o b.npy", 130)
    assert (np.load("a.npy"), np.load("b.npy")) == (1, -1)


def test_the_draft_of_a_private_file_is_private():
    Path("secret").touch(0o600)
    with atomic_write("secret") as file:
        assert os.fstat(file.fileno()).st_mode & 0o077 == 0

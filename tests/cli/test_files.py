"""How `nnc run` reads `.npy` files, and how it writes them whole or not at all."""

import io
import os
import resource
import signal
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from cli_calls import call
from fresh_process import run_nnc
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib import format as npy

import nnc
from nnc.cli.npy import read_npy

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", MATRIX)
    return tmp_path


def saved(array, version=None):
    stream = io.BytesIO()
    npy.write_array(stream, array, version)
    return stream.getvalue()


def with_header(header, data=b""):
    return npy.magic(1, 0) + len(header).to_bytes(2, "little") + header.encode() + data


def of_shape(shape, data=b""):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}", data)


def files():
    return sorted(os.listdir())


GOOD = {
    "fortran": (saved(np.asfortranarray(MATRIX)), MATRIX),
    "big-endian": (saved(MATRIX.astype(">f4")), MATRIX),
    "0-d": (saved(np.array(3, ">i2")), np.int16(3)),
    "empty": (saved(MATRIX[:0]), MATRIX[:0]),
    "version 2": (saved(MATRIX, (2, 0)), MATRIX),
    "version 3": (saved(MATRIX, (3, 0)), MATRIX),
    "python 2, unaligned": (of_shape("(2L, 3L)", MATRIX.tobytes()), MATRIX),
}
BAD = {
    "empty": (b"", "no .npy file"),
    "text": (b"1,2,3\n", "no .npy file"),
    "cut header": (saved(MATRIX)[:40], "header"),
    "cut data": (saved(MATRIX)[:-1], "promises 24 bytes of data, but 23 follow"),
    "two arrays": (saved(MATRIX) * 2, "promises 24 bytes"),
    "huge": (of_shape((2**62, 2**62)), "but 0 follow"),
    "huge and empty": (of_shape((2**62, 2**62, 0)), "too big"),
    "negative": (of_shape((-2, -3), MATRIX.tobytes()), "no dimension"),
    "rank": (of_shape((1,) * 65, bytes(4)), "limit of 64"),
    "code": (with_header("__import__('os').mkdir('ran')"), "header"),
    "version 9": (npy.magic(9, 0) + saved(MATRIX)[8:], "header"),
    "bfloat16": (saved(MATRIX.astype(ml_dtypes.bfloat16)), "bfloat16"),
}


@pytest.mark.parametrize("kind", GOOD)
def test_every_kind_of_file_gives_the_clean_result(kind):
    content, array = GOOD[kind]
    Path("x.npy").write_bytes(content)
    call("run ewneg x.npy -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), -array, strict=True)


@pytest.mark.parametrize("kind", BAD)
def test_an_unreadable_file_is_named_with_the_cause(kind):
    content, cause = BAD[kind]
    Path("x.npy").write_bytes(content)
    output = call("run ewneg x.npy -o y.npy", 2)
    assert output.startswith("Error: x.npy: ")
    assert cause in output
    assert files() == ["x.npy"]


def test_nothing_is_unpickled():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    np.save("x.npy", np.array([Trap()]))
    assert "pickled objects" in call("run ewneg x.npy", 2)
    assert files() == ["x.npy"]


@given(st.lists(st.tuples(st.integers(6, 80), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_damaged_header_is_refused_or_leaves_the_data_alone(changes):
    content = bytearray(saved(MATRIX))
    for position, byte in changes:
        content[position] = byte
    Path("x.npy").write_bytes(content)
    try:
        array = read_npy("x.npy")
    except nnc.Error:
        return
    assert array.tobytes() == MATRIX.tobytes()


def test_pipes_work_in_and_out():
    done = run_nnc(
        "run", "ewneg", "/dev/stdin", "-o", "/dev/stdout", input=saved(MATRIX), text=False
    )
    np.testing.assert_array_equal(np.load(io.BytesIO(done.stdout)), -MATRIX)


def test_the_output_may_be_an_input():
    call("run ewsum x.npy x.npy -o x.npy")
    np.testing.assert_array_equal(np.load("x.npy"), 2 * MATRIX)
    assert files() == ["x.npy"]


def test_a_replaced_file_keeps_its_mode_and_its_links():
    os.chmod("x.npy", 0o640)
    os.symlink("x.npy", "link.npy")
    call("run ewneg 5 -o link.npy")
    assert Path("link.npy").is_symlink()
    assert (np.load("x.npy"), os.stat("x.npy").st_mode & 0o777) == (-5, 0o640)


@pytest.mark.parametrize("second", ["missing/db.npy", "folder", "new/"])
def test_one_bad_path_keeps_every_output_from_being_written(second):
    os.mkdir("folder")
    assert f"Error: {second}: " in call(f"run ewsub_backward 1.0 -o x.npy -o {second}", 2)
    assert Path("x.npy").read_bytes() == saved(MATRIX)
    assert files() == ["folder", "x.npy"]


@pytest.mark.parametrize("size", [200, 100_000], ids=["buffered", "large"])
def test_a_full_disk_leaves_the_old_files_whole(size, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # the limit would cut .pyc files short

    def allow_small_files_only():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    arguments = f"run ewsub_backward 1.0 float64[1] float64[{size}] -o x.npy -o db.npy"
    done = run_nnc(*arguments.split(), preexec_fn=allow_small_files_only)
    assert (done.returncode, done.stderr) == (1, "Error: db.npy: File too large\n")
    assert Path("x.npy").read_bytes() == saved(MATRIX)
    assert files() == ["x.npy"]


def test_a_kill_while_writing_leaves_the_old_file_whole():
    Path("dying.py").write_text("import os\nos.fsync = lambda _: os.kill(os.getpid(), 9)\n")
    done = run_nnc("--load", "dying.py", "run", "ewneg", "x.npy", "-o", "x.npy")
    assert done.returncode == -signal.SIGKILL
    assert Path("x.npy").read_bytes() == saved(MATRIX)


def test_termination_while_writing_leaves_only_the_old_file():
    Path("dying.py").write_text("import os\nos.fsync = lambda _: os.kill(os.getpid(), 15)\n")
    done = run_nnc("--load", "dying.py", "run", "ewneg", "x.npy", "-o", "x.npy")
    assert done.returncode == -signal.SIGTERM
    assert Path("x.npy").read_bytes() == saved(MATRIX)
    assert not list(Path().glob(".nnc-*"))


def test_ctrl_c_while_writing_leaves_only_the_old_file(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: signal.default_int_handler(signal.SIGINT, None))
    call("run ewneg x.npy -o x.npy", 130)
    assert Path("x.npy").read_bytes() == saved(MATRIX)
    assert files() == ["x.npy"]

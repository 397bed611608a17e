"""A fork while another thread makes a plan leaves the child nothing to wait for."""

import pytest
from fresh_process import run_python

SCRIPT = """
    import gc, os, signal, sys, threading, time
    import nnc

    PARENT = os.getpid()
    reached = threading.Event()

    def dawdle():
        if os.getpid() == PARENT and threading.current_thread().name == "planner":
            reached.set()
            time.sleep(0.3)

    def spec(inputs, outputs):
        if where == "checking":
            dawdle()
        return [inputs[0]]

    @nnc.register_command(inputs="x", outputs="y", tensor_auto=spec)
    def late_forward():
        "y = 7."

    nnc.register_backend(late_forward)("late_kernels:kernel")
    graph = nnc.Graph()
    x = graph.input("x", ("n",), "float32")
    program = graph.compile(y=-nnc.function(late_forward)(x))
    planner = threading.Thread(target=lambda: program(x=[1]), name="planner")
    planner.start()
    assert reached.wait(60)
    if not (child := os.fork()):
        signal.alarm(10)
        os._exit(not (gc.isenabled() and program(x=[1, 2])["y"].tolist() == [-7, -7]))
    planner.join()
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
KERNELS = """
import __main__

if __main__.where == "importing":
    __main__.dawdle()

def kernel(inputs, outputs):
    outputs[0].fill(7)
"""


@pytest.mark.parametrize("where", ["checking", "importing"])
def test_the_child_runs_the_program(where, tmp_path):
    (tmp_path / "late_kernels.py").write_text(KERNELS)
    run_python(f"    where = {where!r}{SCRIPT}", cwd=tmp_path)

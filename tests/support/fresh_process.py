"""Running Python, or the nnc command, in a process of its own."""

import subprocess
import sys
import textwrap

NNC = [sys.executable, "-m", "nnc"]


def run_python(source, cwd=None):
    """The standard output of a script that must succeed. It can import the modules in `cwd`."""
    script = [sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(script, cwd=cwd, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_nnc(*arguments, **options):
    """The finished process of `nnc ARGUMENTS`, with its output as text unless told otherwise."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    return subprocess.run([*NNC, *map(str, arguments)], timeout=120, **options)

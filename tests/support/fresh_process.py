"""Running Python, or the nnc command, in a process of its own."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

NNC = [sys.executable, "-m", "nnc"]


def run_interpreter(*arguments, cwd=None, **environment):
    """The output of a Python run that must succeed. A variable given as None is unset."""
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")]))
    merged = {**os.environ, "PYTHONPATH": path, **environment}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={name: value for name, value in merged.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def run_python(source, cwd=None, **environment):
    """The output of a script. It can import the support modules, and those in `cwd`."""
    return run_interpreter("-c", textwrap.dedent(source), cwd=cwd, **environment)


def answer_of(source, **environment):
    """The value that a script leaves in `answer`."""
    script = f"{textwrap.dedent(source)}\nimport json\nprint(json.dumps(answer))"
    return json.loads(run_python(script, **environment))


def run_nnc(*arguments, **options):
    """The finished process of `nnc ARGUMENTS`, with its output as text unless told otherwise."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    return subprocess.run([*NNC, *map(str, arguments)], timeout=120, **options)

"""Runs code in a new process, for settings that are read at import."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path


def run_python(*arguments, **environment):
    """Run Python with the support modules on its path, and return what it printed."""
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")]))
    merged = {**os.environ, "PYTHONPATH": path, **environment}
    process = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={name: value for name, value in merged.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert process.returncode == 0, process.stdout[-4000:] + process.stderr[-4000:]
    return process.stdout


def answer_of(code, **environment):
    """The value that `code` leaves in `answer`. A variable given as None is unset."""
    program = f"{textwrap.dedent(code)}\nimport json\nprint(json.dumps(answer))"
    return json.loads(run_python("-c", program, **environment))

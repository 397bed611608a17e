"""Calling the nnc command in this process."""

import json
import shlex

from click.testing import CliRunner

from nnc.cli import main


def call(arguments, status=0):
    """The output of a call, given as a list or a line, that must end with `status`."""
    words = shlex.split(arguments) if isinstance(arguments, str) else arguments
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def report(line, status=0):
    """The `--json` report of a call, which must be strict JSON."""

    def refuse(constant):
        raise AssertionError(f"{constant} is no JSON")

    return json.loads(call(f"{line} --json", status), parse_constant=refuse)

import subprocess

import pytest
from click.testing import CliRunner
from fresh_process import NNC, run_python

from nnc.cli import main

ONE = 0x3F800000
ROWS = f"64\n{f'{ONE} {ONE} {ONE} ' * 64}"


def probe(text, command="ewdiv"):
    return CliRunner().invoke(main, ["probe", command], input=text, catch_exceptions=False)


def test_lines():
    result = probe(ROWS)
    lines = result.stdout.splitlines()
    assert (result.exit_code, len(lines)) == (0, 6 * 64)
    assert lines[-1] == f"2 1 63 {ONE} {ONE} {ONE | 1 << 31} 1"


@pytest.mark.parametrize(
    ("text", "status"),
    [("", 2), ("65", 2), ("x", 2), (str(2**24 + 64), 2), ("64 1 2", 3), (ROWS[:-4] + "x", 3)],
    ids=lambda value: str(value)[:10],
)
def test_exit_status(text, status):
    result = probe(text)
    assert (result.exit_code, result.stdout) == (status, "")
    assert result.stderr.startswith("Error: ")


def test_a_command_that_is_not_element_wise_is_refused():
    result = probe(ROWS, "scatter_add")
    assert result.exit_code == 2
    assert "only element-wise" in result.stderr


def test_a_count_past_the_limit_is_refused_while_the_input_is_still_open():
    pipes = dict.fromkeys(("stdin", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*NNC, "probe", "ewdiv"], bufsize=0, **pipes) as process:
        process.stdin.write(b"%d\n" % 2**25)
        assert process.wait(120) == 2


def test_it_needs_no_package_of_the_extra():
    script = f"""
        import sys
        sys.modules.update(dict.fromkeys(["hypothesis", "mpmath", "matplotlib", "ml_dtypes"]))
        from click.testing import CliRunner
        from nnc.cli import main
        print(CliRunner().invoke(main, ["probe", "ewdiv"], input={ROWS!r}).output)
    """
    assert run_python(script).startswith(f"0 0 0 {ONE} ")

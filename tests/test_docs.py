"""The examples in README.md and docs/ run, and print what the pages say.

A page's blocks run in order in one empty folder. Its `python` blocks share one process; one that
starts with `# name.py` is also saved under that name. In `console` blocks each `$ nnc` line is
run, and the lines under it must match: `...` stands for any lines, or for any text within a line.
"""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NNC_CALL = re.compile(r"^\$ (nnc\b.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def matches(expected, printed):
    pattern = "".join(
        r"(?:.*\n)*?"
        if line.strip() == "..."
        else ".*".join(map(re.escape, line.split("..."))) + "\n"
        for line in map(str.rstrip, expected.rstrip().splitlines())
    )
    lines = map(str.rstrip, printed.rstrip().splitlines())
    return re.fullmatch(pattern, "".join(f"{line}\n" for line in lines)) is not None


def run_console(block):
    path = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"
    for line, expected in NNC_CALL.findall(block):
        done = subprocess.run(
            ["bash", "-c", line],
            env=os.environ | {"PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert matches(expected, done.stdout), f"$ {line}\n{done.stdout}\nThe page has:\n{expected}"


def run_page(page):
    text = page.read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, source = block.groups()
        if language == "python":
            if name := re.match(r"# (\w+\.py)\n", source):
                Path(name[1]).write_text(source, encoding="utf-8")
            lines_before = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(lines_before + source, page, "exec"), namespace)
        elif language == "console":
            run_console(source)


def run_in_fresh_process(page, folder):
    script = [sys.executable, "-P", __file__, page]
    return subprocess.run(script, cwd=folder, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    done = run_in_fresh_process(page, tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "block", ["python\nassert 1 == 2", "console\n$ nnc --version\nnnc 0.0", "console\n$ nnc -x"]
)
def test_a_false_example_fails(block, tmp_path):
    (tmp_path / "page.md").write_text(f"```{block}\n```\n")
    assert "AssertionError" in run_in_fresh_process(tmp_path / "page.md", tmp_path).stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not os.path.exists(page.parent / target)] == []


def test_the_recipe_for_a_new_command_is_the_real_one():
    blocks = BLOCK.findall((ROOT / "CONTRIBUTING.md").read_text())
    (recipe,) = [source for language, source in blocks if language == "python"]
    assert recipe in (ROOT / "commands" / "functions" / "exponential.py").read_text()


def test_the_command_reference_is_current():
    script = [sys.executable, ROOT / "tools" / "command_reference.py"]
    generated = subprocess.run(script, capture_output=True, text=True, check=True).stdout
    assert (ROOT / "docs" / "commands.md").read_text() == generated, (
        "run: python tools/command_reference.py > docs/commands.md"
    )


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))

"""The import directions that import-linter cannot see: those of Cython files, and of NumPy."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
ALLOWED = {
    "registry": {"registry"},
    "scalar": {"registry", "scalar"},
    "runtime": {"registry", "scalar", "runtime"},
    "graph": {"registry", "scalar", "runtime", "graph"},
    "commands": {"registry", "scalar", "runtime", "graph", "commands"},
    "verify": {"registry", "runtime", "verify"},
}


@pytest.mark.parametrize("folder", ALLOWED)
def test_a_folder_imports_only_those_below_it(folder):
    sources = [p for p in (ROOT / folder).rglob("*") if p.suffix in (".py", ".pyx", ".pxd")]
    imported = {
        (source.relative_to(ROOT).parts[: -len(dots)] or (name,))[0]
        for source in sources
        for dots, name in re.findall(r"^\s*from (\.+)(\w+)", source.read_text(), re.M)
    }
    assert folder in imported
    assert imported <= ALLOWED[folder]


def modules_after(code):
    script = f"import sys, nnc; {code}; print(*sys.modules)"
    return subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_declarations_and_inference_load_no_numpy():
    code = "nnc.get_command('ewdiv').tensor_auto([nnc.TensorSpec((2,), 'float32')] * 2)"
    assert "numpy" not in modules_after(code)


def test_a_call_loads_only_what_it_needs():
    loaded = modules_after("nnc.ewexp(1.0)")
    assert "numpy" in loaded
    assert not {"ml_dtypes", "nnc.graph.builder", "nnc.verify", "nnc.commands.scatter.kernels"} & {
        *loaded
    }

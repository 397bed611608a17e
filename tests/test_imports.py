"""Imports are relative and point one way, in Cython files too, and load no more than is needed."""

import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ["registry", "scalar", "runtime", "graph", "commands", "interop verify", "api", "cli"]
LAYER_OF = {folder: level for level, names in enumerate(LAYERS) for folder in names.split()}
SOURCES = [
    path.relative_to(ROOT)
    for folder in LAYER_OF
    for path in sorted((ROOT / folder).rglob("*"))
    if path.suffix in (".py", ".pyx", ".pxd")
]
MODULES = {source.with_suffix("").parts for source in SOURCES}
IMPORT = re.compile(r"^\s*from (\.+)([\w.]*) c?import (\([^)]*\)|.*)", re.MULTILINE)


def imported_by(source):
    """The modules that a file imports anywhere, even in a function or only for its types."""
    for dots, module, names in IMPORT.findall((ROOT / source).read_text()):
        base = (*source.parts[: -len(dots)], *filter(None, module.split(".")))
        for name in re.findall(r"\w+", re.sub(r"\bas \w+|#.*", "", names)):
            candidates = (*base, name), (*base, name, "__init__"), base, (*base, "__init__")
            yield next(candidate for candidate in candidates if candidate in MODULES)


def test_imports_are_relative():
    absolute = re.compile(r"^(from|import|cimport) nnc\b", re.MULTILINE)
    assert [source for source in SOURCES if absolute.search((ROOT / source).read_text())] == []


@pytest.mark.parametrize("folder", LAYER_OF)
def test_a_folder_imports_only_those_below_it(folder):
    sources = [source for source in SOURCES if source.parts[0] == folder]
    imported = {module[0] for source in sources for module in imported_by(source)}
    assert imported
    assert {name for name in imported if LAYER_OF[name] >= LAYER_OF[folder]} <= {folder}


def test_there_are_no_circles():
    sorter = TopologicalSorter()
    for source in SOURCES:
        module = source.with_suffix("").parts
        sorter.add(module, *set(imported_by(source)) - {module})
    sorter.prepare()  # raises, and names a circle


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

"""What the build writes from the registry: the Cython loops of the formulas, and the type stub.

setup.py runs this in a process of its own, before anything is compiled. So it imports the
declarations straight from the checkout.
"""

import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

ROOT = Path(__file__).parents[1]

TOP_LEVEL = '''\
"""nnc: a registry of tensor commands for people who build computation graphs."""

from .api import *
from .api import __version__ as __version__
'''


def builtin_commands() -> list[Any]:
    """Every built-in record. Importing them declares their formulas too."""
    package = sys.modules["nnc"] = ModuleType("nnc")
    package.__path__ = [str(ROOT)]
    import_module("nnc.registry.hooks").HOOKS["function"] = "nnc.scalar.commands:function"
    import_module("nnc.scalar.basic")
    import_module("nnc.scalar.casts")
    import_module("nnc.commands")
    registry = import_module("nnc.registry.catalog").BUILTIN
    for family in registry.families:
        import_module(family)
    return sorted(registry.loaded(), key=lambda command: command.name)


def loop_modules() -> Iterator[tuple[Path, str]]:
    """The path and the source of each package's module of loops."""
    by_package: dict[str, list[Any]] = {}
    for formula in import_module("nnc.scalar.formula").FORMULAS:
        by_package.setdefault(formula.package, []).append(formula)
    module_source = import_module("nnc.scalar.cython_loops").module_source
    for package, formulas in by_package.items():
        yield Path(*package.split("."), "generated_loops.pyx"), module_source(formulas)


def stub(commands: list[Any]) -> str:
    """The package's stub, which adds the functions that it makes from records at run time."""
    signature_of = import_module("nnc.registry.signatures").signature_of
    lines = [TOP_LEVEL, "from typing import Any", ""]
    for command in commands:
        if not command.is_backward:
            signature = signature_of(command)
            typed = [
                each.replace(
                    annotation=Any, default=each.empty if each.default is each.empty else ...
                )
                for each in signature.parameters.values()
            ]
            text = str(signature.replace(parameters=typed)).replace("Ellipsis", "...")
            lines += [f"def {command.stem}{text} -> Any:", f"    {command.doc!r}"]
            lines += [f"{alias} = {command.stem}" for alias in command.aliases if alias.islower()]
    return "\n".join([*lines, ""])


def write(path: Path, text: str) -> None:
    """Write a file only if it changed, so that an unchanged module is not rebuilt."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def main(stage: Path, top_level: Path) -> None:
    """Write the loops under `stage`, and print their paths. `top_level` becomes the package."""
    write(top_level / "__init__.pyi", stub(builtin_commands()))
    write(top_level / "__init__.py", f"{TOP_LEVEL}from .api import __dir__, __getattr__\n")
    write(top_level / "__main__.py", "from .cli import main\n\nmain()\n")
    write(top_level / "py.typed", "")
    for path, source in loop_modules():
        write(stage / path, source)
        print(stage / path)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

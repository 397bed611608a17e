"""Where code comes from, and which names it reads."""

import dis
import sys
import sysconfig
from functools import lru_cache
from types import CodeType, ModuleType
from typing import NamedTuple

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def package_of(kind: type) -> str:
    """The top-level package that defines a class."""
    return str(kind.__module__).partition(".")[0]


def module_of(kind: type) -> ModuleType | None:
    """The module that defines a class, if it is loaded."""
    return sys.modules.get(str(kind.__module__))


def origin_of(package: str, path: str | None) -> str:
    """Whether code is the "user"'s, "installed", or "standard", as Python's and nnc's is."""
    if package == "nnc" or (path is None and package in sys.stdlib_module_names):
        return "standard"
    if path and ("site-packages" in path or "dist-packages" in path):
        return "installed"
    return "standard" if path and path.startswith(_STANDARD_LIBRARY) else "user"


class Mentions(NamedTuple):
    """Global variables, attributes and imported modules, by name."""

    variables: set[str]
    attributes: set[str]
    modules: set[str]


@lru_cache(4096)
def mentions_of(code: CodeType) -> Mentions:
    """The names that some code loads, with those of the functions that it defines."""
    found = Mentions(set(), set(), set())
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            found.variables.add(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            found.attributes.add(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            found.modules.add(instruction.argval)
        elif instruction.opname == "MATCH_CLASS":
            found.attributes.add("__dict__")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            for names, inner in zip(found, mentions_of(constant), strict=True):
                names |= inner
    return found

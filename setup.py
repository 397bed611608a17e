"""Maps each folder into the `nnc` package, and builds the Cython modules.

NNC_SANITIZE=1 builds with AddressSanitizer, UndefinedBehaviorSanitizer and bounds checks.
"""

import filecmp
import os
import shutil
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

FOLDERS = ["registry", "runtime", "graph", "commands", "interop", "verify", "api", "cli"]
SANITIZE = os.environ.get("NNC_SANITIZE") == "1"
# Cython finds a cimport by its path, so sources are laid out as they install.
STAGE = Path("build", "cython-sanitize" if SANITIZE else "cython")

# Contraction would round differently from one CPU level to the next.
FLAGS = ["-O3", "-g0", "-fwrapv", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"]
SANITIZER_FLAGS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if SANITIZE else []
LEVELS = {"baseline": []}
if sysconfig.get_platform().endswith("x86_64"):
    LEVELS["v3"] = ["-march=x86-64-v3"]
    LEVELS["v4"] = ["-march=x86-64-v4", "-mprefer-vector-width=512"]


def stage(source: Path, target: Path) -> Path:
    """Copy a file only if it changed, so that an unchanged module is not rebuilt."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if not target.exists() or not filecmp.cmp(source, target, shallow=False):
        shutil.copyfile(source, target)
    return target


def extension(source: Path, suffix: str = "", flags: tuple[str, ...] = ()) -> Extension:
    """The extension module of a `.pyx` file."""
    module = Path("nnc", source.parent, source.stem + suffix)
    return Extension(
        ".".join(module.parts),
        [str(stage(source, STAGE / module.with_suffix(source.suffix)))],
        include_dirs=[numpy.get_include(), "runtime/cpu", str(source.parent)],
        depends=["runtime/cpu/primitives.h", *map(str, source.parent.glob("*.h"))],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=[*FLAGS, *flags, *SANITIZER_FLAGS, *(["-O1", "-g"] if SANITIZE else [])],
        extra_link_args=["-pthread", *SANITIZER_FLAGS],
    )


def extensions() -> list[Extension]:
    """One extension for each `.pyx` file; a `*_loops.pyx` file gives one for each CPU level."""
    found = []
    for folder in FOLDERS:
        for source in [*Path(folder).rglob("__init__.py"), *Path(folder).rglob("*.pxd")]:
            stage(source, STAGE / "nnc" / source)
        # A Python file with declarations beside it is compiled too.
        declared = [pxd.with_suffix(".py") for pxd in Path(folder).rglob("*.pxd")]
        for source in sorted([*Path(folder).rglob("*.pyx"), *filter(Path.exists, declared)]):
            if not source.stem.endswith("_loops"):
                # Their loops run over a few slots or axes, where vector set-up is pure cost.
                found.append(extension(source, flags=("-O2", "-fno-tree-vectorize")))
                continue
            # A loop vectorises only if the whole formula is inlined into it.
            inline = "-DCYTHON_INLINE=inline __attribute__((always_inline))"
            found += [extension(source, f"_{lvl}", (inline, *LEVELS[lvl])) for lvl in LEVELS]
    (STAGE / "nnc" / "__init__.py").touch()
    return found


def write_top_level() -> str:
    """Write the package `nnc` itself. The checkout has no folder for it, above all the others."""
    folder = Path("build", "top-level")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "py.typed").touch()
    (folder / "__main__.py").write_text("from .cli import main\n\nmain()\n")
    (folder / "__init__.py").write_text(
        '"""nnc: a registry of tensor commands for people who build computation graphs."""\n\n'
        "from typing import TYPE_CHECKING\n\n"
        "from .api import *\n"
        "from .api import __version__ as __version__\n\n"
        "if not TYPE_CHECKING:\n    from .api import __dir__, __getattr__\n"
    )
    return str(folder)


setup(
    package_dir={"nnc": write_top_level()} | {f"nnc.{folder}": folder for folder in FOLDERS},
    packages=["nnc"]
    + [f"nnc.{name}" for name in find_packages(include=[f"{folder}*" for folder in FOLDERS])],
    package_data={"": ["py.typed", "*.pyi"]},
    include_package_data=False,
    ext_modules=cythonize(
        extensions(),
        include_path=[str(STAGE)],
        compiler_directives={
            "language_level": 3,
            "boundscheck": SANITIZE,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
            "annotation_typing": False,
        },
    ),
    options={
        "build": {"build_base": str(STAGE) + "-objects"},
        "build_ext": {"parallel": os.cpu_count()},
    },
)

"""Maps each folder into the `nnc` package, generates the formulas' loops, and builds all Cython.

NNC_SANITIZE=1 builds with AddressSanitizer, UndefinedBehaviorSanitizer and bounds checks.
"""

import filecmp
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

FOLDERS = ["registry", "scalar", "runtime", "graph", "commands", "interop", "verify", "api", "cli"]
SANITIZE = os.environ.get("NNC_SANITIZE") == "1"
# Cython finds a cimport by its path, so sources are laid out as they install.
STAGE = Path("build", "cython-sanitize" if SANITIZE else "cython")
# The checkout has no folder above all the others, so tools/generate.py writes `nnc` itself here.
TOP_LEVEL = Path("build", "top-level")

# Contraction would round differently from one CPU level to the next.
FLAGS = ["-g0", "-fwrapv", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"]
SANITIZER_FLAGS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if SANITIZE else []
# Their loops run over a few slots or axes, where vector set-up is pure cost.
PLAIN_FLAGS = ["-O2", "-fno-tree-vectorize"]
# A loop vectorises only if the whole formula is inlined into it.
LOOP_FLAGS = [
    "-O3",
    "-Wno-unused-function",
    "-DCYTHON_INLINE=inline __attribute__((always_inline))",
]
COMPILER = os.environ.get("CC") or sysconfig.get_config_var("CC")
if "clang" not in subprocess.getoutput(f"{COMPILER} --version"):
    # These two of GCC's passes turn selects into branches that its vectoriser then gives up on.
    LOOP_FLAGS += ["-fno-thread-jumps", "-fno-tree-pre"]


def cpu_levels(platform: str) -> dict[str, list[str]]:
    """The flags of each build of the loops, for a platform as `sysconfig` names it."""
    if not platform.lower().endswith(("x86_64", "amd64", "universal2")):
        return {"baseline": []}
    # A universal build compiles for Arm too, which must not see x86's flags.
    only_x86 = ["-Xarch_x86_64"] if platform.endswith("universal2") else []
    return {
        "baseline": [] if only_x86 else ["-O2"],  # few processors still run this one
        "v3": [*only_x86, "-march=x86-64-v3"],
        "v4": [*only_x86, "-march=x86-64-v4", *only_x86, "-mprefer-vector-width=512"],
    }


def stage(source: Path) -> Path:
    """Copy a file only if it changed, so that an unchanged module is not rebuilt."""
    target = STAGE / "nnc" / source
    target.parent.mkdir(parents=True, exist_ok=True)
    if not target.exists() or not filecmp.cmp(source, target, shallow=False):
        shutil.copyfile(source, target)
    return target


def staged_modules() -> list[Path]:
    """The sources to compile, the generated ones among them."""
    modules = []
    for folder in map(Path, FOLDERS):
        for pattern in ("__init__.py", "*.pxd", "*.pxi", "*.h"):
            for source in folder.rglob(pattern):
                stage(source)
        # A Python file with declarations beside it is compiled too.
        declared = [pxd.with_suffix(".py") for pxd in folder.rglob("*.pxd")]
        modules += map(stage, sorted([*folder.rglob("*.pyx"), *filter(Path.exists, declared)]))
    (STAGE / "nnc" / "__init__.py").touch()
    generate = [sys.executable, "-B", "tools/generate.py", STAGE, TOP_LEVEL]
    return [*map(Path, subprocess.check_output(generate, text=True).splitlines()), *modules]


def extension(name: str, source: Path, flags: list[str], *included: Path) -> Extension:
    """One extension module."""
    folders = [STAGE / "nnc" / "runtime" / "cpu", source.parent]
    headers = [header for folder in folders for header in folder.glob("*.h")]
    return Extension(
        name,
        [str(source)],
        include_dirs=[numpy.get_include(), *map(str, folders)],
        depends=list(map(str, [*headers, *included])),
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=[*FLAGS, *flags, *SANITIZER_FLAGS, *(["-O1", "-g"] if SANITIZE else [])],
        extra_link_args=["-pthread", *SANITIZER_FLAGS],
    )


def for_each_level(translated: Extension) -> list[Extension]:
    """A `*_loops` module is translated to C once, and compiled under a name for each CPU level."""
    source, built = Path(translated.sources[0]), []
    for level, flags in cpu_levels(sysconfig.get_platform()).items():
        renamed = source.with_stem(f"{source.stem}_{level}")
        text = f'#define PyInit_{source.stem} PyInit_{renamed.stem}\n#include "{source.name}"\n'
        if not renamed.exists() or renamed.read_text() != text:
            renamed.write_text(text)
        built.append(extension(f"{translated.name}_{level}", renamed, LOOP_FLAGS + flags, source))
    return built


def extensions() -> list[Extension]:
    """Every extension module. The loops, which take longest to compile, come first."""
    translated = cythonize(
        [
            extension(".".join(path.relative_to(STAGE).with_suffix("").parts), path, PLAIN_FLAGS)
            for path in staged_modules()
        ],
        include_path=[str(STAGE), str(STAGE / "nnc" / "runtime" / "cpu")],
        nthreads=os.cpu_count() if sys.platform == "linux" else 0,  # elsewhere, it would not fork
        compiler_directives={
            "language_level": 3,
            "boundscheck": SANITIZE,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
            "annotation_typing": False,
            "emit_code_comments": False,
        },
    )
    loops = [module for module in translated if module.name.endswith("_loops")]
    others = [module for module in translated if module not in loops]
    return [*(built for module in loops for built in for_each_level(module)), *others]


if __name__ == "__main__":
    setup(
        ext_modules=extensions(),
        package_dir={"nnc": str(TOP_LEVEL)} | {f"nnc.{folder}": folder for folder in FOLDERS},
        packages=["nnc"]
        + [f"nnc.{name}" for name in find_packages(include=[f"{folder}*" for folder in FOLDERS])],
        package_data={"": ["py.typed", "*.pyi"]},
        include_package_data=False,
        options={
            "build": {"build_base": str(STAGE) + "-objects"},
            "build_ext": {"parallel": os.cpu_count()},
        },
    )

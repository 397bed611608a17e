"""The cores and memory that this process may use, which in a container are not the host's."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PROCESS = Path("/proc/self")


def usable_cores(process: Path = PROCESS) -> int:
    """The cores that the process may run on, or its CPU quota rounded up if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for group in _control_groups("cpu", process):
        quota = _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2 and min(quota) > 0:
            limits.append(math.ceil(quota[0] / quota[1]))
    return min(limits)


def usable_memory(process: Path = PROCESS) -> int:
    """The machine's bytes of memory, or the process's limit if that is less."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for group in _control_groups("memory", process):
        limits += _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
    return min(limits)


def _control_groups(controller: str, process: Path) -> Iterator[Path]:
    """The folders of the process's cgroups, v1 and v2, and of their ancestors, which limit it."""
    paths = {}
    for line in _lines(process / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines(process / "mountinfo"):
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split(" ")
        if kind not in paths or (kind == "cgroup" and controller not in options.split(",")):
            continue
        root, point = map(_unescape, mount.split(" ")[3:5])
        # A container often has only its own group mounted, under a path that it cannot see.
        inside = paths[kind].relative_to(root).parts if paths[kind].is_relative_to(root) else ()
        if ".." not in inside:
            yield from (Path(point, *inside[:depth]) for depth in range(len(inside) + 1))


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)


def _numbers(group: Path, *names: str) -> list[int]:
    """The numbers in those of the files that exist. "max" and -1 mean no limit."""
    words = (word for name in names for line in _lines(group / name) for word in line.split())
    return [int(word) for word in words if word.isdecimal()]


def _lines(path: Path) -> list[str]:
    try:
        return [os.fsdecode(line) for line in path.read_bytes().splitlines()]
    except OSError:
        return []

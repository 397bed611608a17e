"""What this process runs on."""

from typing import Any

from .cpu import llvm
from .cpu.buffers import cache_usage
from .cpu.levels import CPU, supported_levels
from .cpu.threads import get_threads


def info() -> dict[str, Any]:
    """The CPU level in use and those available, the threads, the buffer cache, and LLVM's state."""
    cached, limit = cache_usage()
    llvm_setting = llvm.setting()  # a wrong one is refused, with llvmlite or without
    return {
        "cpu_level": CPU.level,
        "cpu_levels": list(supported_levels()),
        "threads": get_threads(),
        "cache_bytes": cached,
        "cache_limit_bytes": limit,
        "llvm": llvm_setting if llvm.is_installed() else "not installed",
        "llvm_loops": llvm.loop_count(),
    }

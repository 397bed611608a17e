"""Which x86-64 level this processor and its operating system support."""

from .primitives cimport cpuid, saved_registers

cdef enum:
    EBX = 1
    ECX = 2


cdef bint has_all(word, tuple positions):
    return all([word >> position & 1 for position in positions])


def best_level() -> str:
    """One of "baseline", "v3" and "v4", as the x86-64 psABI defines them."""
    # SSE3, SSSE3, FMA, CMPXCHG16B, SSE4.1, SSE4.2, MOVBE, POPCNT, OSXSAVE, AVX, F16C
    if not has_all(cpuid(1, ECX), (0, 9, 12, 13, 19, 20, 22, 23, 27, 28, 29)):
        return "baseline"
    features, saved = cpuid(7, EBX), saved_registers()
    # BMI1, AVX2, BMI2; LAHF, LZCNT; the system saves XMM and YMM registers
    if not (
        has_all(features, (3, 5, 8))
        and has_all(cpuid(0x80000001, ECX), (0, 5))
        and has_all(saved, (1, 2))
    ):
        return "baseline"
    # AVX-512 F, DQ, CD, BW, VL; the system saves mask and ZMM registers
    return "v4" if has_all(features, (16, 17, 28, 30, 31)) and has_all(saved, (5, 6, 7)) else "v3"

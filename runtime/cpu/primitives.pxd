from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy


cdef extern from "primitives.h" nogil:
    const uint64_t DEFAULT_MODE "NNC_DEFAULT_MODE"
    const Py_ssize_t STREAM_BYTES "NNC_STREAM_BYTES"
    const Py_ssize_t HALF_LANES "NNC_HALF_LANES"
    const bint HAS_INTERLEAVE "NNC_HAS_INTERLEAVE"

    ctypedef struct Vector "nnc_vector":
        pass

    Vector interleave_low "nnc_interleave_low"(Vector first, Vector second, size_t size)
    Vector interleave_high "nnc_interleave_high"(Vector first, Vector second, size_t size)
    uint64_t get_mode "nnc_get_mode"()
    void set_mode "nnc_set_mode"(uint64_t mode)
    void barrier "nnc_barrier"()
    void pause "nnc_pause"()
    uint32_t cpuid "nnc_cpuid"(uint32_t leaf, int register)
    uint32_t saved_registers "nnc_saved_registers"()
    void stream "nnc_stream"(void* target, const void* source)
    void stream_fence "nnc_stream_fence"()
    void prefetch "__builtin_prefetch"(const void* address)
    void widen_halves "nnc_widen_halves"(float* target, const uint16_t* source)
    void narrow_halves "nnc_narrow_halves"(uint16_t* target, const float* source)
    int64_t atomic_load "nnc_load"(int64_t* address)
    void atomic_store "nnc_store"(int64_t* address, int64_t value)
    int64_t atomic_exchange "nnc_exchange"(int64_t* address, int64_t value)
    int64_t atomic_add "nnc_fetch_add"(int64_t* address, int64_t value)

cdef enum:
    CACHE_LINE = 64


cdef inline uint64_t enter_default_mode() noexcept nogil:
    """Round to nearest and keep subnormals, whatever another library has set."""
    cdef uint64_t mode = get_mode()
    if mode != DEFAULT_MODE:
        set_mode(DEFAULT_MODE)
    return mode


cdef inline void restore_mode(uint64_t mode) noexcept nogil:
    if mode != DEFAULT_MODE:
        set_mode(mode)


cdef inline uint32_t bits_of_float(float value) noexcept nogil:
    cdef uint32_t bits = 0
    memcpy(&bits, &value, 4)
    return bits


cdef inline float float_of_bits(uint32_t bits) noexcept nogil:
    cdef float value = 0
    memcpy(&value, &bits, 4)
    return value


cdef inline uint64_t bits_of_double(double value) noexcept nogil:
    cdef uint64_t bits = 0
    memcpy(&bits, &value, 8)
    return bits


cdef inline double double_of_bits(uint64_t bits) noexcept nogil:
    cdef double value = 0
    memcpy(&value, &bits, 8)
    return value

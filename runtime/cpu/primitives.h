/* Single instructions that Cython cannot spell. Each has a portable twin. */
#ifndef NNC_PRIMITIVES_H
#define NNC_PRIMITIVES_H

#include <fenv.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#if defined(__AVX__)
#include <immintrin.h>
#else
#include <emmintrin.h>
#endif

/* MXCSR: the low six bits are sticky flags, and 0x1f80 is the IEEE default mode. */
#define nnc_get_mode() (_mm_getcsr() & ~0x3fu)
#define nnc_set_mode(mode) _mm_setcsr((unsigned)(mode))
#define NNC_DEFAULT_MODE 0x1f80u
#define nnc_pause() _mm_pause()
#define nnc_stream_fence() _mm_sfence()

static inline uint32_t nnc_cpuid(uint32_t leaf, int reg) {
    unsigned r[4] = {0};
    __get_cpuid_count(leaf, 0, r, r + 1, r + 2, r + 3);
    return r[reg];
}

static inline uint32_t nnc_saved_registers(void) {
    uint32_t low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}
#else
#if defined(__aarch64__)
static inline uint64_t nnc_get_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void nnc_set_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" ::"r"(mode)); }
#define NNC_DEFAULT_MODE 0
#define nnc_pause() __asm__ volatile("yield")
#else
#define nnc_get_mode() fegetround()
#define nnc_set_mode(mode) fesetround((int)(mode))
#define NNC_DEFAULT_MODE FE_TONEAREST
#define nnc_pause() ((void)0)
#endif
#define nnc_stream_fence() ((void)0)
#define nnc_cpuid(leaf, reg) 0u
#define nnc_saved_registers() 0u
#endif

/* Stops the compiler from moving loads and stores, and so the arithmetic between them. */
#define nnc_barrier() __asm__ volatile("" ::: "memory")

/* Stores NNC_STREAM_BYTES to an aligned address, past the cache. */
#if defined(__AVX__)
#define NNC_STREAM_BYTES 32
#define nnc_stream(to, from) \
    _mm256_stream_si256((__m256i *)(to), _mm256_loadu_si256((const __m256i *)(from)))
#elif defined(__x86_64__)
#define NNC_STREAM_BYTES 16
#define nnc_stream(to, from) \
    _mm_stream_si128((__m128i *)(to), _mm_loadu_si128((const __m128i *)(from)))
#else
#define NNC_STREAM_BYTES 16
#define nnc_stream(to, from) memcpy(to, from, 16)
#endif

/* 16-byte vectors, and interleaving the low or the high halves of two by items of `size` bytes.
 * Without them, transposing copies item by item. */
#if defined(__x86_64__)
#define NNC_HAS_INTERLEAVE 1
typedef __m128i nnc_vector;
#define NNC_BY_SIZE(name, a, b, size) \
    (size == 8 ? name##64(a, b) : size == 4 ? name##32(a, b) : size == 2 ? name##16(a, b) : name##8(a, b))
#define nnc_interleave_low(a, b, size) NNC_BY_SIZE(_mm_unpacklo_epi, a, b, size)
#define nnc_interleave_high(a, b, size) NNC_BY_SIZE(_mm_unpackhi_epi, a, b, size)
#else
#define NNC_HAS_INTERLEAVE 0
typedef struct { char bytes[16]; } nnc_vector;
#define nnc_interleave_low(a, b, size) (a)
#define nnc_interleave_high(a, b, size) (a)
#endif

/* Converts NNC_HALF_LANES float16 values. The portable twins are in halves.pxd. */
#if defined(__AVX512F__)
#define NNC_HALF_LANES 16
#define nnc_widen_halves(to, from) \
    _mm512_storeu_ps(to, _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)(from))))
#define nnc_narrow_halves(to, from) \
    _mm256_storeu_si256((__m256i *)(to), _mm512_cvtps_ph(_mm512_loadu_ps(from), 0))
#elif defined(__F16C__)
#define NNC_HALF_LANES 8
#define nnc_widen_halves(to, from) \
    _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(from))))
#define nnc_narrow_halves(to, from) \
    _mm_storeu_si128((__m128i *)(to), _mm256_cvtps_ph(_mm256_loadu_ps(from), 0))
#else
#define NNC_HALF_LANES 0
#define nnc_widen_halves(to, from) ((void)0)
#define nnc_narrow_halves(to, from) ((void)0)
#endif

#define nnc_load(address) __atomic_load_n(address, __ATOMIC_SEQ_CST)
#define nnc_store(address, value) __atomic_store_n(address, value, __ATOMIC_SEQ_CST)
#define nnc_exchange(address, value) __atomic_exchange_n(address, value, __ATOMIC_SEQ_CST)
#define nnc_fetch_add(address, value) __atomic_fetch_add(address, value, __ATOMIC_SEQ_CST)

#endif

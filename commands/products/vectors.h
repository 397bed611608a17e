/* The widest vectors of a CPU level, which Cython cannot spell. Each has a portable twin. */
#ifndef NNC_VECTORS_H
#define NNC_VECTORS_H

#include "primitives.h"

#if defined(__AVX512F__)
#define NNC_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define NNC_VECTOR_BYTES 32
#else
#define NNC_VECTOR_BYTES 16
#endif

/* The vectors across a register tile of six rows, which with its operands fills the registers. */
#if defined(__AVX512F__) || defined(__aarch64__)
#define NNC_PANEL_VECTORS 4
#elif defined(__AVX2__)
#define NNC_PANEL_VECTORS 2
#else
#define NNC_PANEL_VECTORS 1
#endif

typedef float nnc_floats __attribute__((vector_size(NNC_VECTOR_BYTES)));
typedef double nnc_doubles __attribute__((vector_size(NNC_VECTOR_BYTES)));
typedef uint64_t nnc_integers __attribute__((vector_size(NNC_VECTOR_BYTES)));

/* These take any of the three types, through a pointer to the vector that they read or set. */
#define nnc_item_size(v) sizeof((*(v))[0])
#define nnc_load_vector(v, from) \
    do { __typeof__(*(v)) loaded; memcpy(&loaded, from, sizeof loaded); *(v) = loaded; } while (0)
#define nnc_store_vector(to, v) \
    do { __typeof__(*(v)) stored = *(v); memcpy(to, &stored, sizeof stored); } while (0)
#define nnc_fill(v, value) (*(v) = (__typeof__((*(v))[0]))(value) - (__typeof__(*(v))){0})
#define nnc_broadcast(v, from) \
    do { __typeof__((*(v))[0]) item; memcpy(&item, from, sizeof item); nnc_fill(v, item); } while (0)
#define nnc_add_to(v, term) (*(v) += *(term))
#define nnc_multiply_add(v, a, b) \
    (*(v) = _Generic(*(v), nnc_floats: nnc_fma_floats, nnc_doubles: nnc_fma_doubles, \
                     nnc_integers: nnc_fma_integers)(*(a), *(b), *(v)))

static inline nnc_integers nnc_fma_integers(nnc_integers a, nnc_integers b, nnc_integers c) {
    return a * b + c;
}

/* These touch only `size` bytes, a multiple of 4. The other lanes load as 0. */
#define nnc_load_part(v, from, size) (*(v) = (__typeof__(*(v)))nnc_read_part(from, size))
#define nnc_store_part(to, v, size) nnc_write_part(to, (nnc_integers)*(v), size)

/* nnc_zip interleaves two vectors into `pair`: by pieces if `size` is 16, and else by items of
 * `size` bytes within each 16-byte piece. */
#if defined(__AVX512F__)
#define nnc_fma_floats _mm512_fmadd_ps
#define nnc_fma_doubles _mm512_fmadd_pd
#define nnc_part(size) ((__mmask16)((1u << (size) / 4) - 1))
#define nnc_read_part(from, size) ((nnc_integers)_mm512_maskz_loadu_epi32(nnc_part(size), from))
#define nnc_write_part(to, v, size) _mm512_mask_storeu_epi32(to, nnc_part(size), (__m512i)(v))

static inline void nnc_zip(nnc_integers *pair, nnc_integers a, nnc_integers b, size_t size) {
    __m512i x = (__m512i)a, y = (__m512i)b, low = _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11);
    __m512i high = _mm512_add_epi64(low, _mm512_set1_epi64(4));
    pair[0] = (nnc_integers)(size == 16 ? _mm512_permutex2var_epi64(x, low, y)
                             : size == 8 ? _mm512_unpacklo_epi64(x, y) : _mm512_unpacklo_epi32(x, y));
    pair[1] = (nnc_integers)(size == 16 ? _mm512_permutex2var_epi64(x, high, y)
                             : size == 8 ? _mm512_unpackhi_epi64(x, y) : _mm512_unpackhi_epi32(x, y));
}
#elif defined(__AVX2__)
#define nnc_fma_floats _mm256_fmadd_ps
#define nnc_fma_doubles _mm256_fmadd_pd
#define nnc_part(size) \
    _mm256_cmpgt_epi32(_mm256_set1_epi32((int)(size)), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28))
#define nnc_read_part(from, size) \
    ((nnc_integers)_mm256_maskload_epi32((const int *)(from), nnc_part(size)))

/* Masked stores are slow on some processors. */
static inline void nnc_write_part(void *to, nnc_integers v, size_t size) {
    if (size == sizeof v) memcpy(to, &v, sizeof v);
    else _mm256_maskstore_epi32((int *)to, nnc_part(size), (__m256i)v);
}

static inline void nnc_zip(nnc_integers *pair, nnc_integers a, nnc_integers b, size_t size) {
    __m256i x = (__m256i)a, y = (__m256i)b;
    pair[0] = (nnc_integers)(size == 16 ? _mm256_permute2x128_si256(x, y, 0x20)
                             : size == 8 ? _mm256_unpacklo_epi64(x, y) : _mm256_unpacklo_epi32(x, y));
    pair[1] = (nnc_integers)(size == 16 ? _mm256_permute2x128_si256(x, y, 0x31)
                             : size == 8 ? _mm256_unpackhi_epi64(x, y) : _mm256_unpackhi_epi32(x, y));
}
#else
static inline nnc_floats nnc_fma_floats(nnc_floats a, nnc_floats b, nnc_floats c) {
    for (int lane = 0; lane < 4; lane++) c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
    return c;
}

static inline nnc_doubles nnc_fma_doubles(nnc_doubles a, nnc_doubles b, nnc_doubles c) {
    for (int lane = 0; lane < 2; lane++) c[lane] = __builtin_fma(a[lane], b[lane], c[lane]);
    return c;
}

static inline nnc_integers nnc_read_part(const void *from, size_t size) {
    nnc_integers whole, part = {0};
    if (size == sizeof whole) return memcpy(&whole, from, sizeof whole), whole;
    return memcpy(&part, from, size), part;
}

static inline void nnc_write_part(void *to, nnc_integers v, size_t size) {
    if (size == sizeof v) memcpy(to, &v, sizeof v);
    else memcpy(to, &v, size);
}

static inline void nnc_zip(nnc_integers *pair, nnc_integers a, nnc_integers b, size_t size) {
    for (size_t at = 0; at < NNC_VECTOR_BYTES; at += size) {
        memcpy((char *)pair + 2 * at, (char *)&a + at, size);
        memcpy((char *)pair + 2 * at + size, (char *)&b + at, size);
    }
}
#endif

#endif

/* x86 with AVX2 and FMA. */
#include "native.h"
#if defined(__x86_64__)
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma")))
#define LANES 8
#define TILE_HEIGHT 5
#define TILE_VECTORS 2
#define INPUT_OFFSET 0
#include "arithmetic.h"

/* The sum of two products would saturate 16 bits, but quantized.py keeps pairs of weights small. */
INLINE Ints dot(Ints sums, Ints inputs, Ints weights) {
    __m256i pairs = _mm256_maddubs_epi16((__m256i)inputs, (__m256i)weights);
    return sums + (Ints)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Floats smaller(Floats a, Floats b) { return _mm256_min_ps(a, b); }

INLINE Bytes low_bytes(Bits x) {
    __m256i halves = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
    return (Bytes)_mm256_permutevar8x32_epi32(halves, _mm256_set_epi64x(0, 0, 0, 4LL << 32))[0];
}

static int is_usable(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

const Kernel avx2_kernel = KERNEL("avx2", is_usable);
#endif

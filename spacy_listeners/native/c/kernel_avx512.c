/* x86 with AVX-512, but without VNNI. */
#include "native.h"
#if defined(__x86_64__)
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512bw,fma")))
#define LANES 16
#define TILE_HEIGHT 5
#define TILE_VECTORS 4
#define INPUT_OFFSET 0
#include "arithmetic.h"

/* The sum of two products would saturate 16 bits, but quantized.py keeps pairs of weights small. */
INLINE Ints dot(Ints sums, Ints inputs, Ints weights) {
    __m512i pairs = _mm512_maddubs_epi16((__m512i)inputs, (__m512i)weights);
    return sums + (Ints)_mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
}

INLINE Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Floats smaller(Floats a, Floats b) { return _mm512_min_ps(a, b); }
INLINE Bytes low_bytes(Bits x) { return (Bytes)_mm512_cvtepi32_epi8((__m512i)x); }

static int is_usable(void) { return __builtin_cpu_supports("avx512bw"); }

const Kernel avx512_kernel = KERNEL("avx512", is_usable);
#endif

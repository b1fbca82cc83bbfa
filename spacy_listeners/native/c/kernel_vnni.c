/* x86 with AVX-512 and its dot product, VNNI. */
#include "native.h"
#if defined(__x86_64__)
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512bw,avx512vnni,fma")))
#define LANES 16
#define TILE_HEIGHT 6
#define TILE_VECTORS 4
#define INPUT_OFFSET 0
#include "arithmetic.h"

INLINE Ints dot(Ints sums, Ints inputs, Ints weights) {
    return (Ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)inputs, (__m512i)weights);
}

INLINE Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Floats smaller(Floats a, Floats b) { return _mm512_min_ps(a, b); }
INLINE Bytes low_bytes(Bits x) { return (Bytes)_mm512_cvtepi32_epi8((__m512i)x); }

static int is_usable(void) {
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vnni");
}

const Kernel vnni_kernel = KERNEL("avx512-vnni", is_usable);
#endif

/* What the kernels for x86 share. A kernel's file defines TARGET, LANES and TILE_HEIGHT, and
 * VNNI_DOT, which names VNNI's instructions, if it has those. */
#include <immintrin.h>

#if LANES == 16
#define OP(name) _mm512_##name
#define TILE_VECTORS 4
typedef __m512i Register;
#else
#define OP(name) _mm256_##name
#define TILE_VECTORS 2
typedef __m256i Register;
#endif
#define INPUT_OFFSET 0
#define HAS_SHORTS 1
#ifdef VNNI_DOT
#define DOT_SHORTS(sums, a, b) (Ints) VNNI_DOT(dpwssd)((Register)(sums), (Register)(a), (Register)(b))
#else
#define DOT_SHORTS(sums, a, b) ((sums) + (Ints)OP(madd_epi16)((Register)(a), (Register)(b)))
#define PAIRS_GROUPS
#endif
#include "arithmetic.h"

INLINE Ints dot(Ints sums, Ints inputs, Ints weights) {
#ifdef VNNI_DOT
    return (Ints)VNNI_DOT(dpbusd)((Register)sums, (Register)inputs, (Register)weights);
#else /* The sum of two products would saturate 16 bits, but quantized.py keeps pairs small. */
    Register pairs = OP(maddubs_epi16)((Register)inputs, (Register)weights);
    return sums + (Ints)OP(madd_epi16)(pairs, OP(set1_epi16)(1));
#endif
}

INLINE Floats larger(Floats a, Floats b) { return OP(max_ps)(a, b); }
INLINE Floats smaller(Floats a, Floats b) { return OP(min_ps)(a, b); }

INLINE Bytes low_bytes(Bits x) {
#if LANES == 16
    return (Bytes)_mm512_cvtepi32_epi8((Register)x);
#else
    Register halves = _mm256_shuffle_epi8((Register)x, _mm256_set1_epi32(0x0c080400));
    return (Bytes)_mm256_permutevar8x32_epi32(halves, _mm256_set_epi64x(0, 0, 0, 4LL << 32))[0];
#endif
}

#define HAS __builtin_cpu_supports

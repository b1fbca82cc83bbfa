/* x86 with the dot product VNNI on AVX2's vectors, as Intel's desktop and laptop CPUs have it. */
#include "native.h"
#if defined(COMPILES_AVX_VNNI)
#include <cpuid.h>

#define TARGET __attribute__((target("avx2,fma,avxvnni")))
#define LANES 8
#define TILE_HEIGHT 6
#define VNNI_DOT(name) _mm256_##name##_avx_epi32
#include "x86.h"

/* Clang can compile these instructions long before its `HAS` knows them. */
static int is_usable(void) {
    unsigned eax, ebx, ecx, edx;
    return avx2_kernel.is_usable() && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) &&
           (eax & bit_AVXVNNI);
}

const Kernel avx_vnni_kernel = KERNEL("avx-vnni", is_usable);
#endif

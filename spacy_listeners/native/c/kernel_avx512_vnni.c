/* x86 with AVX-512 and its dot product, VNNI. */
#include "native.h"
#if defined(__x86_64__)
#define TARGET __attribute__((target("avx512f,avx512bw,avx512vnni,fma")))
#define LANES 16
#define TILE_HEIGHT 6
#define VNNI_DOT(name) _mm512_##name##_epi32
#include "x86.h"

static int is_usable(void) { return HAS("avx512bw") && HAS("avx512vnni"); }

const Kernel avx512_vnni_kernel = KERNEL("avx512-vnni", is_usable);
#endif

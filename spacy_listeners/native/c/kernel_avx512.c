/* x86 with AVX-512, but without VNNI. */
#include "native.h"
#if defined(__x86_64__)
#define TARGET __attribute__((target("avx512f,avx512bw,fma")))
#define LANES 16
#define TILE_HEIGHT 5
#include "x86.h"

static int is_usable(void) { return HAS("avx512bw"); }

const Kernel avx512_kernel = KERNEL("avx512", is_usable);
#endif

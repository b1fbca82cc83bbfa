/* x86 with AVX2 and FMA. */
#include "native.h"
#if defined(__x86_64__)
#define TARGET __attribute__((target("avx2,fma")))
#define LANES 8
#define TILE_HEIGHT 5
#include "x86.h"

static int is_usable(void) { return HAS("avx2") && HAS("fma"); }

const Kernel avx2_kernel = KERNEL("avx2", is_usable);
#endif

/* 64-bit Arm with the dot product of Armv8.2. */
#include "native.h"
#if defined(__aarch64__)
#include <arm_neon.h>

#if defined(__ARM_FEATURE_DOTPROD) /* The compiler may assume it, as on Apple's CPUs. */
#define TARGET
static int is_usable(void) { return 1; }
#else
#include <sys/auxv.h>
#define TARGET __attribute__((target("arch=armv8.2-a+dotprod")))
static int is_usable(void) { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
#endif

#define LANES 4
#define TILE_HEIGHT 5
#define TILE_VECTORS 4
#define INPUT_OFFSET 128
#include "arithmetic.h"

INLINE Ints dot(Ints sums, Ints inputs, Ints weights) {
    return (Ints)vdotq_s32((int32x4_t)sums, (int8x16_t)inputs, (int8x16_t)weights);
}

INLINE Floats larger(Floats a, Floats b) { return (Floats)vmaxq_f32((float32x4_t)a, (float32x4_t)b); }
INLINE Floats smaller(Floats a, Floats b) { return (Floats)vminq_f32((float32x4_t)a, (float32x4_t)b); }
INLINE Bytes low_bytes(Bits x) { return __builtin_convertvector(x, Bytes); }

const Kernel dotprod_kernel = KERNEL("arm-dotprod", is_usable);
#endif

/* The twin that the other kernels are checked against: no intrinsics, and any CPU. */
#include "native.h"

#define TARGET
#define LANES 4
#define TILE_HEIGHT 2
#define TILE_VECTORS 2
#define INPUT_OFFSET 0
#include "arithmetic.h"

INLINE Ints dot(Ints sums, Ints inputs, Ints weights) {
    uint8_t a[LANES * GROUP];
    int8_t b[LANES * GROUP];
    memcpy(a, &inputs, sizeof a);
    memcpy(b, &weights, sizeof b);
    UNROLLED for (int i = 0; i < LANES * GROUP; i++) sums[i / GROUP] += a[i] * b[i];
    return sums;
}

INLINE Floats larger(Floats a, Floats b) {
    for (int i = 0; i < LANES; i++) b[i] = a[i] > b[i] ? a[i] : b[i];
    return b;
}

INLINE Floats smaller(Floats a, Floats b) { return -larger(-a, -b); }
INLINE Bytes low_bytes(Bits x) { return __builtin_convertvector(x, Bytes); }

static int is_usable(void) { return 1; }

const Kernel plain_kernel = KERNEL("plain", is_usable);

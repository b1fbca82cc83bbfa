/* The list of kernels, and the order in which they read weights. */
#include <string.h>

#include "native.h"

const Kernel *const kernels[] = {
#if defined(__x86_64__)
    &avx512_vnni_kernel, &avx512_kernel,
#if defined(COMPILES_AVX_VNNI)
    &avx_vnni_kernel,
#endif
    &avx2_kernel,
#elif defined(__aarch64__)
    &dotprod_kernel,
#endif
    &plain_kernel, NULL};

/* Lay [n_outputs][n_bytes] weights out as `Linear.panels`, which must hold zeros. A group is four
 * int8 weights or one float, so both have one layout. For floats, `sums` is NULL. */
void pack(const Kernel *kernel, const int8_t *weights, Int n_outputs, Int n_bytes, int8_t *panels,
          int32_t *sums, uint16_t *order) {
    Int width = kernel->panel_width, depth = round_up(n_bytes, GROUP);
    for (Int output = 0; output < n_outputs; output++) {
        const int8_t *row = weights + output * n_bytes;
        int8_t *column = panels + output / width * width * depth + output % width * GROUP;
        Int i = 0;
        for (; i + GROUP <= n_bytes; i += GROUP) memcpy(column + i * width, row + i, GROUP);
        if (i < n_bytes) memcpy(column + i * width, row + i, n_bytes - i);
        if (!sums) continue;
        int32_t sum = 0;
        for (i = 0; i < n_bytes; i++) sum += row[i];
        sums[output] = sum;
    }
    for (Int p = 0; sums && kernel->find_pairs && p * width < n_outputs; p++)
        kernel->find_pairs(panels + p * width * depth, depth / GROUP, order + p * (1 + depth / GROUP));
}

/* The int8 inner loop of x86 without VNNI. multiply.h includes this.
 *
 * There, `dot` takes two multiplications: one gives 16-bit sums of two products, and one widens
 * those. Two groups of inputs can share the second, if their weights are so small that no inputs
 * could overflow 16 bits. Nearly every group of a panel has such a partner. The sums stay exact. */

#define SEARCH 64 /* How many groups are tried as a partner. */

INLINE Register weights_at(const int8_t *panel, Int group, int v) {
    Register weights;
    memcpy(&weights, panel + (group * TILE_VECTORS + v) * sizeof weights, sizeof weights);
    return weights;
}

/* Whether in each 16-bit lane, the positive weights and the negative ones each sum to within 128. */
INLINE int can_pair(const int8_t *panel, Int first, Int second) {
    typedef int16_t Shorts __attribute__((vector_size(4 * LANES)));
    Register zeros = {0}, ones = OP(set1_epi8)(1);
    Shorts over = {0};
    for (int v = 0; v < TILE_VECTORS; v++) {
        Register a = weights_at(panel, first, v), b = weights_at(panel, second, v);
#define SUM(pick, weights) (Shorts) OP(maddubs_epi16)(ones, OP(pick)(weights, zeros))
        over |= (SUM(max_epi8, a) + SUM(max_epi8, b) > 128) | (SUM(min_epi8, a) + SUM(min_epi8, b) < -128);
    }
    return !memcmp(&over, &zeros, sizeof over);
}

/* Fill one panel's part of `Linear.order`. */
FUNCTION void find_pairs(const int8_t *panel, Int n_groups, uint16_t *order) {
    uint16_t *groups = order + 1;
    for (Int i = 0; i < n_groups; i++) groups[i] = i;
    Int i = 0, end = n_groups; /* Pairs gather before `i`, and single groups from `end` on. */
    while (i + 1 < end) {
        Int j = i + 1, last = min(end, i + SEARCH);
        while (j < last && !can_pair(panel, groups[i], groups[j])) j++;
        Int from = j < last ? j : i, to = j < last ? i + 1 : --end;
        uint16_t moved = groups[from];
        groups[from] = groups[to];
        groups[to] = moved;
        if (j < last) i += 2;
    }
    order[0] = i;
}

INLINE Register inputs_at(const uint8_t *row, Int group) {
    int32_t bytes;
    memcpy(&bytes, row + group * GROUP, GROUP);
    return OP(set1_epi32)(bytes);
}

INLINE void sum_pairs(int height, Operands at, Tile tile) {
    Tile sums;
    EACH_SUM sums[r][v] = (Ints){0};
    const uint16_t *group = at.order + 1, *singles = group + at.order[0];
#define INPUTS(i) inputs_at(at.bytes + r * at.depth, group[i])
#define PRODUCTS(i) OP(maddubs_epi16)(INPUTS(i), weights_at(at.panel, group[i], v))
    for (; group < singles; group += 2, at.ahead += 2 * at.ahead_step) {
        __builtin_prefetch(at.ahead, 0, 2);
        EACH_SUM {
            Register products = OP(add_epi16)(PRODUCTS(0), PRODUCTS(1));
            sums[r][v] += (Ints)OP(madd_epi16)(products, OP(set1_epi16)(1));
        }
    }
    for (; group <= at.order + at.depth / GROUP; group++)
        EACH_SUM sums[r][v] = dot(sums[r][v], (Ints)INPUTS(0), (Ints)weights_at(at.panel, *group, v));
    EACH_SUM tile[r][v] = sums[r][v];
}

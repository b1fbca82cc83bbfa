/* A linear layer in int8 or in fp32, one tile at a time. arithmetic.h includes this. */

/* Floats are summed in runs of this many bytes. One long sum would gather more rounding error. */
#define FLOAT_RUN (128 * GROUP)

typedef Ints Tile[TILE_HEIGHT][TILE_VECTORS]; /* In fp32, the bits of floats. */

#define EACH_ROW UNROLLED for (int r = 0; r < height; r++)
#define EACH_SUM EACH_ROW UNROLLED for (int v = 0; v < TILE_VECTORS; v++)

/* What one tile reads. */
typedef struct {
    const uint8_t *bytes; /* [height][depth] */
    Int depth;
    const int8_t *panel;
    const uint16_t *order;
    const int8_t *ahead; /* To fetch meanwhile, so that the next panel is in the cache in time. */
    Int ahead_step;      /* The bytes to fetch for each group of inputs. */
} Operands;

/* The inner loop: `height` rows times one panel, summed in registers. */
INLINE void sum_rows(int is_float, int height, Operands at, Tile tile) {
    for (Int done = 0, run = is_float ? FLOAT_RUN : at.depth; done < at.depth; done += run) {
        Tile sums;
        Floats float_sums[TILE_HEIGHT][TILE_VECTORS];
        EACH_SUM sums[r][v] = (Ints){0}, float_sums[r][v] = splat(0);
        const uint8_t *end = at.bytes + min(run, at.depth - done);
        do {
            __builtin_prefetch(at.ahead, 0, 2);
            EACH_SUM {
                int32_t group;
                Ints weights;
                memcpy(&group, at.bytes + r * at.depth, GROUP);
                memcpy(&weights, at.panel + v * sizeof weights, sizeof weights);
                if (is_float) float_sums[r][v] += (Floats)(group + (Ints){0}) * (Floats)weights;
                else sums[r][v] = dot(sums[r][v], group + (Ints){0}, weights);
            }
            at.ahead += at.ahead_step;
            at.panel += PANEL_WIDTH * GROUP;
        } while ((at.bytes += GROUP) < end);
        if (done) EACH_SUM float_sums[r][v] += (Floats)tile[r][v];
        EACH_SUM tile[r][v] = is_float ? (Ints)float_sums[r][v] : sums[r][v];
    }
}

#ifdef PAIRS_GROUPS
#include "pairs.h"
#define FIND_PAIRS find_pairs
#define SUM_BYTES(height) sum_pairs(height, *at, tile)
#else
#define FIND_PAIRS NULL
#define SUM_BYTES(height) sum_rows(0, height, *at, tile)
#endif

/* Only a constant height keeps the sums in registers, so each height has its own copy of the loop. */
FUNCTION __attribute__((noinline)) void sum_tile(int is_float, Int height, const Operands *at,
                                                 Tile tile) {
#define HEIGHT(h) \
    if (h <= TILE_HEIGHT && height == h) is_float ? sum_rows(1, h, *at, tile) : SUM_BYTES(h);
    HEIGHT(1) HEIGHT(2) HEIGHT(3) HEIGHT(4) HEIGHT(5) HEIGHT(6)
}

#define EACH_VECTOR UNROLLED for (int v = 0, i = 0; v < TILE_VECTORS; v++, i += LANES) if (i < n)

/* What one row's int8 sums with a panel stand for, at the `n` outputs from `column` on. */
INLINE void dequantize(const Linear *linear, const Ints *sums, const Row *row, const int8_t *panel,
                       Int column, Int n, Floats *x) {
    EACH_VECTOR {
        Floats offsets = to_floats((Ints)load(linear->sums + column + i, n - i, 0));
        x[v] = (to_floats(sums[v]) - row->zero * offsets) * row->step;
    }
    for (Int k = 0; k < row->n_outliers; k++) {
        uint32_t input = row->columns[k], shift = 24 - input % GROUP * 8;
        const int8_t *group = panel + input / GROUP * GROUP * PANEL_WIDTH;
        EACH_VECTOR { /* The shifts pick this input's weight out of each lane. */
            Ints weights = (Ints)((Bits)load(group + i * GROUP, LANES, 0) << shift) >> 24;
            x[v] += row->outliers[k] * to_floats(weights);
        }
    }
    EACH_VECTOR x[v] *= load(linear->scales + column + i, n - i, 0);
}

/* Turn one row's sums with a panel into the `n` outputs from `column` on. */
INLINE void finish_row(const Linear *linear, const Ints *sums, const Row *row, const float *adapted,
                       const int8_t *panel, Int column, Int n, float *outputs, int mode) {
    Floats x[TILE_VECTORS] = {0};
    if (linear->scales) dequantize(linear, sums, row, panel, column, n, x);
    else EACH_VECTOR x[v] = (Floats)sums[v];
    EACH_VECTOR x[v] += load(linear->bias + column + i, n - i, 0);
    for (Int k = 0; k < linear->rank; k++)
        EACH_VECTOR x[v] += adapted[k] * load(linear->up + k * linear->n_outputs + column + i, n - i, 0);
    if (linear->activation) EACH_VECTOR x[v] = activate(x[v], linear->activation);
    if (mode == ADD) EACH_VECTOR x[v] += load(outputs + i, n - i, 0);
    if (mode == SCALE) EACH_VECTOR x[v] *= load(outputs + i, n - i, 0);
    EACH_VECTOR store(outputs + i, n - i, x[v]);
}

/* Apply a linear layer at these rows and panels of [rows][n_outputs]. */
FUNCTION void multiply(const Linear *restrict linear, Quantized inputs, Range rows, Range panels,
                       float *outputs, int mode) {
    Int depth = depth_of(linear), panel_size = depth * PANEL_WIDTH;
    Int n_tiles = divide_up(rows.end - rows.first, TILE_HEIGHT);
    for (Int p = panels.first; p < panels.end; p++) {
        const int8_t *panel = linear->panels + p * panel_size;
        Operands at = {.depth = depth, .panel = panel, .ahead_step = PANEL_WIDTH * GROUP / n_tiles,
                       .ahead = p + 1 < panels.end ? panel + panel_size : panel};
        if (linear->scales) at.order = linear->order + p * (1 + depth / GROUP);
        Int column = p * PANEL_WIDTH, n_columns = linear->n_outputs - column;
        for (Int first = rows.first; first < rows.end; first += TILE_HEIGHT) {
            Tile tile;
            Int height = min(TILE_HEIGHT, rows.end - first);
            at.bytes = inputs.bytes + first * depth;
            sum_tile(!linear->scales, height, &at, tile);
            at.ahead += at.ahead_step * (depth / GROUP);
            for (Int r = first; r < first + height; r++) {
                const float *adapted = inputs.adapted + r * linear->rank;
                float *target = outputs + r * linear->n_outputs + column;
#define FINISH(n) finish_row(linear, tile[r - first], inputs.rows + r, adapted, panel, column, n, target, mode)
                if (n_columns >= PANEL_WIDTH) FINISH(PANEL_WIDTH); /* A copy with whole vectors. */
                else FINISH(n_columns);
            }
        }
    }
}

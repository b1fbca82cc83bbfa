/* The arithmetic of every kernel, written once. A kernel's file includes this after it defines:
 *
 *   TARGET        the attribute that allows its instructions
 *   LANES         the floats in a vector
 *   TILE_HEIGHT   the rows, at most 8, and
 *   TILE_VECTORS  the vectors of outputs, whose sums fit in its registers
 *   INPUT_OFFSET  128 if its `dot` takes signed inputs, and 0 if unsigned */
#include "vectors.h"

#define OUTLIER_RATIO 10 /* To the mean size. For normal values that is 8 standard deviations. */
#define PANEL_WIDTH (TILE_VECTORS * LANES)
#define KERNEL(name, is_usable) \
    {name, is_usable, PANEL_WIDTH, TILE_HEIGHT, normalize, quantize, multiply, attend}

/* Layer normalization, in place. */
FUNCTION void normalize(float *row, Int width, const Norm *norm, float epsilon) {
    Floats sums = {0}, squares = {0};
    for (Int i = 0; i < width; i += LANES) sums += load(row + i, width - i, 0);
    float mean = sum_of(sums) / width;
    for (Int i = 0; i < width; i += LANES) {
        Floats x = load(row + i, width - i, mean) - mean;
        squares += x * x;
    }
    float scale = 1 / sqrtf(sum_of(squares) / width + epsilon);
    for (Int i = 0; i < width; i += LANES) {
        Int n = width - i;
        Floats x = (load(row + i, n, 0) - mean) * scale;
        store(row + i, n, x * load(norm->gain + i, n, 0) + load(norm->bias + i, n, 0));
    }
}

typedef struct {
    float low, high, mean_size; /* The range includes 0. The mean isn't finite unless all are. */
} Spread;

INLINE Spread spread_of(const float *values, Int width) {
    Floats low = {0}, high = {0}, sizes = {0};
    for (Int i = 0; i < width; i += LANES) {
        Floats x = load(values + i, width - i, 0);
        low = smaller(low, x);
        high = larger(high, x);
        sizes += absolute(x);
    }
    return (Spread){-largest_of(-low), largest_of(high), sum_of(sizes) / width};
}

/* The last column that holds `value`, which isn't 0. */
INLINE Int column_of(const float *values, Int width, float value) {
    Floats columns, found = {0};
    UNROLLED for (int i = 0; i < LANES; i++) columns[i] = i;
    for (Int i = 0; i < width; i += LANES, columns += LANES)
        found = larger(found, (Floats)((Ints)columns & (load(values + i, width - i, 0) == value)));
    return largest_of(found);
}

/* Map one row of [rows][n_inputs] onto bytes, with a step and a zero of its own.
 *
 * In encoders such as RoBERTa, a few values in each state are tens of times the others, and would
 * leave those only a few steps. Such outliers stay in fp32: they are set to 0 in `inputs` while the
 * rest is rounded, and are then put back. */
FUNCTION void quantize(const Linear *linear, float *inputs, Quantized target, Int number) {
    Int width = linear->n_inputs, depth = round_up(width, GROUP);
    float *values = inputs + number * width;
    uint8_t *bytes = target.bytes + number * depth;
    Row row = {0};

    Spread spread = spread_of(values, width);
    while (linear->has_outliers && row.n_outliers < MAX_OUTLIERS) {
        float extreme = spread.high > -spread.low ? spread.high : spread.low;
        if (!(fabsf(extreme) > OUTLIER_RATIO * spread.mean_size)) break;
        Int column = column_of(values, width, extreme);
        row.columns[row.n_outliers] = column;
        row.outliers[row.n_outliers++] = values[column];
        values[column] = 0;
        spread = spread_of(values, width);
    }

    /* 254 steps, so that the top fits after the zero is rounded up. A NaN step marks the row. */
    row.step = (spread.high - spread.low + 1e-20f) / 254 + 0 * spread.mean_size;
    float inverse = 1 / row.step;
    row.zero = ceilf(-spread.low * inverse) - INPUT_OFFSET;
    for (Int i = 0; i < width; i += LANES) {
        Floats x = load(values + i, width - i, 0) * inverse + (row.zero + ROUNDER);
        Bytes whole = low_bytes((Bits)x);
        if (depth - i >= LANES) {
            memcpy(bytes + i, &whole, LANES);
        } else {
            Bytes part = whole;
            memcpy(bytes + i, &part, depth - i);
        }
    }
    for (Int i = row.n_outliers; i--;) values[row.columns[i]] = row.outliers[i];
    target.rows[number] = row;

    for (Int r = 0; r < linear->rank; r++) {
        Floats sums = {0};
        for (Int i = 0; i < width; i += LANES)
            sums += load(values + i, width - i, 0) * load(linear->down + r * width + i, width - i, 0);
        target.adapted[number * linear->rank + r] = sum_of(sums);
    }
}

/* x * sigmoid(a x + b x^3 + c x^5). That is exactly SiLU and the tanh form of GELU, and is within
 * 3e-5 of the erf form. */
INLINE Floats gate(Floats x, float a, float b, float c) {
    Floats square = smaller(splat(50), x * x);
    Floats exponent = x * (-LOG2_E * a + square * (-LOG2_E * b + square * (-LOG2_E * c)));
    return x / (1 + power_of_two(smaller(splat(60), exponent)));
}

INLINE Floats activate(Floats x, Int activation) {
    switch (activation) {
    case GELU: return gate(x, 1.59501577f, 0.07401129f, -0.00070303f);
    case GELU_TANH: return gate(x, 1.59576912f, 0.07135482f, 0);
    case SILU: return gate(x, 1, 0, 0);
    case RELU: return larger(splat(0), x) + (x - x); /* Minus infinity must not turn into 0. */
    default: return x;
    }
}

typedef Ints Tile[TILE_HEIGHT][TILE_VECTORS];

/* The inner loop: `height` rows times one panel, summed in registers. Meanwhile it fetches
 * `ahead_step` bytes a turn from `ahead`, so that the next panel is in the cache in time. */
INLINE void sum_rows(int height, const uint8_t *bytes, Int depth, const int8_t *panel,
                     const int8_t *ahead, Int ahead_step, Tile tile) {
    Tile sums;
    UNROLLED for (int r = 0; r < height; r++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] = (Ints){0};
    const uint8_t *end = bytes + depth;
    do {
        __builtin_prefetch(ahead, 0, 2);
        UNROLLED for (int r = 0; r < height; r++) {
            int32_t group;
            memcpy(&group, bytes + r * depth, GROUP);
            UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
                Ints weights;
                memcpy(&weights, panel + v * sizeof weights, sizeof weights);
                sums[r][v] = dot(sums[r][v], group + (Ints){0}, weights);
            }
        }
        ahead += ahead_step;
        panel += PANEL_WIDTH * GROUP;
    } while ((bytes += GROUP) < end);
    UNROLLED for (int r = 0; r < height; r++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) tile[r][v] = sums[r][v];
}

/* Only a constant height keeps the sums in registers, so each height has its own copy of the loop. */
FUNCTION __attribute__((noinline)) void sum_tile(Int height, const uint8_t *bytes, Int depth,
        const int8_t *panel, const int8_t *ahead, Int ahead_step, Tile tile) {
#define HEIGHT(h) \
    if (h <= TILE_HEIGHT && height == h) sum_rows(h, bytes, depth, panel, ahead, ahead_step, tile);
    HEIGHT(1) HEIGHT(2) HEIGHT(3) HEIGHT(4) HEIGHT(5) HEIGHT(6) HEIGHT(7) HEIGHT(8)
}

#define EACH_VECTOR UNROLLED for (int v = 0, i = 0; v < TILE_VECTORS; v++, i += LANES) if (i < n)

/* Turn one row's sums with a panel into the `n` outputs from `column` on. */
INLINE void finish_row(const Linear *linear, const Ints *sums, const Row *row, const float *adapted,
                       const int8_t *panel, Int column, Int n, float *outputs, int add) {
    Floats x[TILE_VECTORS] = {0};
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
    EACH_VECTOR x[v] = x[v] * load(linear->scales + column + i, n - i, 0) +
                       load(linear->bias + column + i, n - i, 0);
    for (Int k = 0; k < linear->rank; k++)
        EACH_VECTOR x[v] += adapted[k] * load(linear->up + k * linear->n_outputs + column + i, n - i, 0);
    if (linear->activation) EACH_VECTOR x[v] = activate(x[v], linear->activation);
    if (add) EACH_VECTOR x[v] += load(outputs + i, n - i, 0);
    EACH_VECTOR store(outputs + i, n - i, x[v]);
}

/* Store, or add, a linear layer's result at these rows and panels of [rows][n_outputs]. */
FUNCTION void multiply(const Linear *restrict linear, Quantized inputs, Range rows, Range panels,
                       float *outputs, int add) {
    Int depth = round_up(linear->n_inputs, GROUP), panel_size = depth * PANEL_WIDTH;
    Int n_tiles = divide_up(rows.end - rows.first, TILE_HEIGHT);
    for (Int p = panels.first; p < panels.end; p++) {
        const int8_t *panel = linear->panels + p * panel_size;
        const int8_t *ahead = p + 1 < panels.end ? panel + panel_size : panel;
        Int ahead_step = PANEL_WIDTH * GROUP / n_tiles;
        Int column = p * PANEL_WIDTH, n_columns = linear->n_outputs - column;
        for (Int first = rows.first; first < rows.end; first += TILE_HEIGHT) {
            Tile tile;
            Int height = min(TILE_HEIGHT, rows.end - first);
            sum_tile(height, inputs.bytes + first * depth, depth, panel, ahead, ahead_step, tile);
            ahead += ahead_step * (depth / GROUP);
            for (Int r = first; r < first + height; r++) {
                const float *adapted = inputs.adapted + r * linear->rank;
                float *target = outputs + r * linear->n_outputs + column;
#define FINISH(n) finish_row(linear, tile[r - first], inputs.rows + r, adapted, panel, column, n, target, add)
                if (n_columns >= PANEL_WIDTH) FINISH(PANEL_WIDTH); /* A copy with whole vectors. */
                else FINISH(n_columns);
            }
        }
    }
}

#include "attention.h"

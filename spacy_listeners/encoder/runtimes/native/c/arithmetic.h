/* The arithmetic of every kernel, written once. A kernel's file includes this after it defines:
 *
 *   TARGET        the attribute that allows its instructions
 *   LANES         the floats in a vector
 *   TILE_HEIGHT   the rows, at most 8, and
 *   TILE_VECTORS  the vectors of outputs, whose sums fit in its registers
 *   INPUT_OFFSET  128 if its `dot` takes signed inputs, and 0 if unsigned */
#include "vectors.h"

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

/* Map one row of [rows][n_inputs] onto bytes, with a step and a zero of its own. */
FUNCTION void quantize(const Linear *linear, const float *inputs, Quantized target, Int row) {
    Int width = linear->n_inputs, depth = round_up(width, GROUP);
    const float *source = inputs + row * width;
    uint8_t *bytes = target.bytes + row * depth;
    float *data = target.data + row * (2 + linear->rank);

    Floats low = {0}, high = {0};
    Bits not_finite = {0};
    for (Int i = 0; i < width; i += LANES) {
        Floats x = load(source + i, width - i, 0);
        low = smaller(low, x);
        high = larger(high, x);
        not_finite |= (Bits)(x - x);
    }
    /* 254 steps, so that the top fits after the zero is rounded up. A NaN step marks the row. */
    float below = largest_of(-low);
    float step = (largest_of(high) + below + 1e-20f) / 254 + sum_of((Floats)not_finite);
    float inverse = 1 / step, zero = ceilf(below * inverse) - INPUT_OFFSET;
    for (Int i = 0; i < width; i += LANES) {
        Floats x = load(source + i, width - i, 0) * inverse + (zero + ROUNDER);
        Bytes whole = low_bytes((Bits)x);
        if (depth - i >= LANES) {
            memcpy(bytes + i, &whole, LANES);
        } else {
            Bytes part = whole;
            memcpy(bytes + i, &part, depth - i);
        }
    }
    data[0] = step;
    data[1] = zero;

    for (Int r = 0; r < linear->rank; r++) {
        Floats sums = {0};
        for (Int i = 0; i < width; i += LANES)
            sums += load(source + i, width - i, 0) * load(linear->down + r * width + i, width - i, 0);
        data[2 + r] = sum_of(sums);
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

/* Turn a tile's sums into `n_columns` outputs from `column` on. `data` and `outputs` start at the
 * tile's first row. */
INLINE void finish_tile(const Linear *linear, Tile tile, Int height, Int column, Int n_columns,
                        const float *data, float *outputs, int add) {
    const Linear l = *linear; /* A copy, which the stores can't alias. */
    for (Int v = 0; v * LANES < n_columns; v++, column += LANES) {
        Int n = n_columns == PANEL_WIDTH ? LANES : n_columns - v * LANES;
        Floats sums = __builtin_convertvector((Ints)load(l.sums + column, n, 0), Floats);
        Floats scales = load(l.scales + column, n, 0), bias = load(l.bias + column, n, 0);
        for (Int r = 0; r < height; r++) {
            const float *row = data + r * (2 + l.rank);
            float *target = outputs + r * l.n_outputs + column;
            Floats x = __builtin_convertvector(tile[r][v], Floats) - row[1] * sums;
            x = x * (row[0] * scales) + bias;
            for (Int k = 0; k < l.rank; k++)
                x += row[2 + k] * load(l.up + k * l.n_outputs + column, n, 0);
            x = activate(x, l.activation);
            store(target, n, add ? x + load(target, n, 0) : x);
        }
    }
}

/* Store, or add, a linear layer's result at these rows and panels of [rows][n_outputs]. */
FUNCTION void multiply(const Linear *linear, Quantized inputs, Range rows, Range panels,
                       float *outputs, int add) {
    Int depth = round_up(linear->n_inputs, GROUP), panel_size = depth * PANEL_WIDTH;
    Int n_tiles = divide_up(rows.end - rows.first, TILE_HEIGHT);
    for (Int p = panels.first; p < panels.end; p++) {
        const int8_t *panel = linear->panels + p * panel_size;
        const int8_t *ahead = p + 1 < panels.end ? panel + panel_size : panel;
        Int ahead_step = PANEL_WIDTH * GROUP / n_tiles;
        Int column = p * PANEL_WIDTH, n_columns = linear->n_outputs - column;
        for (Int row = rows.first; row < rows.end; row += TILE_HEIGHT) {
            Tile tile;
            Int height = min(TILE_HEIGHT, rows.end - row);
            const float *data = inputs.data + row * (2 + linear->rank);
            float *target = outputs + row * linear->n_outputs;
            sum_tile(height, inputs.bytes + row * depth, depth, panel, ahead, ahead_step, tile);
            ahead += ahead_step * (depth / GROUP);
            if (n_columns >= PANEL_WIDTH) /* The usual case gets a copy without partial vectors. */
                finish_tile(linear, tile, height, column, PANEL_WIDTH, data, target, add);
            else
                finish_tile(linear, tile, height, column, n_columns, data, target, add);
        }
    }
}

#include "attention.h"

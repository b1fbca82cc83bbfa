/* The arithmetic of every kernel, written once. A kernel's file includes this after it defines:
 *
 *   TARGET        the attribute that allows its instructions
 *   LANES         the floats in a vector
 *   TILE_HEIGHT   the rows, at most 6, and
 *   TILE_VECTORS  the vectors of outputs, whose sums fit in its registers
 *   INPUT_OFFSET  128 if its `dot` takes signed inputs, and 0 if unsigned */
#include "vectors.h"

#define OUTLIER_RATIO 10 /* To the mean size. For normal values that is 8 standard deviations. */
#define PANEL_WIDTH (TILE_VECTORS * LANES)
#define KERNEL(name, is_usable) \
    {name, is_usable, PANEL_WIDTH, TILE_HEIGHT, normalize, quantize, multiply, attend, FIND_PAIRS}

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

/* Map one row of inputs onto bytes, with a step and a zero of its own.
 *
 * In encoders such as RoBERTa, a few values in each state are tens of times the others, and would
 * leave those only a few steps. Such outliers stay in fp32: they are set to 0 in `values` while the
 * rest is rounded, and are then put back. */
INLINE Row round_row(const Linear *linear, float *values, uint8_t *bytes) {
    Int width = linear->n_inputs, depth = depth_of(linear);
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
    return row;
}

/* Turn one row of [rows][n_inputs] into the form that `multiply` reads. fp32 stays as it is. */
FUNCTION void quantize(const Linear *linear, float *inputs, Quantized target, Int number) {
    Int width = linear->n_inputs;
    float *values = inputs + number * width;
    uint8_t *bytes = target.bytes + number * depth_of(linear);
    if (linear->scales) target.rows[number] = round_row(linear, values, bytes);
    else memcpy(bytes, values, width * sizeof(float));

    for (Int r = 0; r < linear->rank; r++) {
        Floats sums = {0};
        for (Int i = 0; i < width; i += LANES)
            sums += load(values + i, width - i, 0) * load(linear->down + r * width + i, width - i, 0);
        target.adapted[number * linear->rank + r] = sum_of(sums);
    }
}

/* x * sigmoid(a x + b x^3), which is SiLU or the tanh form of GELU. */
INLINE Floats times_sigmoid(Floats x, float a, float b) {
    Floats exponent = x * (-LOG2_E * a + smaller(splat(1e4f), x * x) * (-LOG2_E * b));
    return x / (1 + power_of_two(smaller(splat(60), exponent)));
}

/* The erf form, to within 1e-7. The polynomial is the log2 of the normal distribution's tail. */
INLINE Floats gelu(Floats x) {
    Floats a = smaller(splat(7), absolute(x));
    Floats high = -0.0532958022f + a * (0.0080122041f + a * (-0.000749861565f + a * 3.10120408e-5f));
    Floats log_tail = -0.999997949f + a * (-1.15116419f + a * (-0.458868795f + a * high));
    return larger(splat(0), x) - absolute(x) * power_of_two(log_tail);
}

INLINE Floats activate(Floats x, Int activation) {
    switch (activation) {
    case GELU: return gelu(x);
    case GELU_TANH: return times_sigmoid(x, 1.59576912f, 0.07135482f);
    case SILU: return times_sigmoid(x, 1, 0);
    case RELU: return larger(splat(0), x) + (x - x); /* Minus infinity must not turn into 0. */
    default: return x;
    }
}

#include "attention.h"
#include "multiply.h"

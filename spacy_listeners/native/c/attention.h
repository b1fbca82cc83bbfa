/* Attention for one head of one window, in fp32. arithmetic.h includes this. */

/* c[QUERIES][n] = a[QUERIES][depth] b[depth][n], where 2 * LANES divides n. The rows of `a` are
 * given one by one, and those of `b` and `c` are `stride` apart. */
INLINE void multiply_floats(const float *const *a, const float *b, float *c, Int depth, Int n,
                            Int stride) {
    for (Int j = 0; j < n; j += 2 * LANES) {
        Floats left[QUERIES], right[QUERIES];
        UNROLLED for (int q = 0; q < QUERIES; q++) left[q] = right[q] = splat(0);
        for (Int k = 0; k < depth; k++) {
            const float *source = b + k * stride + j;
            Floats b_left = load(source, LANES, 0), b_right = load(source + LANES, LANES, 0);
            UNROLLED for (int q = 0; q < QUERIES; q++) {
                left[q] += a[q][k] * b_left;
                right[q] += a[q][k] * b_right;
            }
        }
        UNROLLED for (int q = 0; q < QUERIES; q++) {
            store(c + q * stride + j, LANES, left[q]);
            store(c + q * stride + j + LANES, LANES, right[q]);
        }
    }
}

/* Replace a query's scores by its softmax weights times a total, and return that total. The row
 * has room for LANES more numbers. */
INLINE float exponentiate(float *scores, Int length, float scale, const float *bias) {
    store(scores + length, LANES, splat(-INFINITY));
    Floats highest = splat(-INFINITY), totals = {0};
    for (Int j = 0; j < length; j += LANES) {
        Floats x = load(scores + j, LANES, 0) * (scale * LOG2_E);
        if (bias) x += load(bias + j, length - j, 0) * LOG2_E;
        store(scores + j, LANES, x);
        highest = larger(highest, x);
    }
    float top = largest_of(highest);
    for (Int j = 0; j < length; j += LANES) {
        Floats x = power_of_two(load(scores + j, LANES, 0) - top);
        store(scores + j, LANES, x);
        totals += x;
    }
    return sum_of(totals);
}

/* `scratch` holds (2 * columns + QUERIES) * (rows + QUERIES) floats, where `columns` is the head's
 * width rounded up to PAD, and `rows` is PAD more than the length rounded up to PAD. */
FUNCTION void attend(const Head *head, float *scratch) {
    Int length = head->length, head_width = head->head_width, width = head->width;
    Int n_keys = round_up(length, 2 * LANES), n_values = round_up(head_width, 2 * LANES);
    Int stride = n_keys + LANES;
    float *keys = scratch;                      /* [head_width][stride], transposed */
    float *values = keys + head_width * stride; /* [length][n_values] */
    float *scores = values + length * n_values; /* [QUERIES][stride] */
    float *mixed = scores + QUERIES * stride;   /* [QUERIES][n_values] */

    for (Int i = 0; i < head_width; i++) /* Stale numbers in the padding might be slow denormals. */
        UNROLLED for (int v = 1; v <= 2; v++)
            store(keys + i * stride + n_keys - v * LANES, LANES, splat(0));
    for (Int j = 0; j < length; j++) {
        const float *key = head->qkv + j * 3 * width + width, *value = key + width;
        UNROLLED for (Int i = 0; i < head_width; i++) keys[i * stride + j] = key[i];
        for (Int i = 0; i < n_values; i += LANES)
            store(values + j * n_values + i, LANES,
                  i < head_width ? load(value + i, head_width - i, 0) : splat(0));
    }

    float scale = 1 / sqrtf(head_width);
    for (Int first = 0; first < length; first += QUERIES) {
        Int n_queries = min(QUERIES, length - first);
        const float *queries[QUERIES], *weights[QUERIES];
        float totals[QUERIES];
        for (Int q = 0; q < QUERIES; q++) { /* The last block repeats its last query. */
            queries[q] = head->qkv + (first + min(q, n_queries - 1)) * 3 * width;
            weights[q] = scores + min(q, n_queries - 1) * stride;
        }
        multiply_floats(queries, keys, scores, head_width, n_keys, stride);
        for (Int q = 0; q < n_queries; q++)
            totals[q] = exponentiate(scores + q * stride, length, scale,
                                     head->bias ? head->bias - (first + q) : NULL);
        multiply_floats(weights, values, mixed, length, n_values, n_values);
        for (Int q = 0; q < n_queries; q++)
            for (Int i = 0; i < head_width; i += LANES)
                store(head->output + (first + q) * width + i, head_width - i,
                      load(mixed + q * n_values + i, LANES, 0) * (1 / totals[q]));
    }
}

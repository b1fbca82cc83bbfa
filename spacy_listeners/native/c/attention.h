/* Attention for one head of one window, in fp32. arithmetic.h includes this. */

/* c[QUERIES][n] = a[QUERIES][depth] b[depth][n], with n rounded up to 2 * LANES. The rows of `a`
 * are given one by one, and those of `b` and `c` are `stride` apart. */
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

/* Turn each pair of columns i and i + half by the angle of a position. */
INLINE void rotate(float *x, const float *rotation, Int half) {
    for (Int i = 0; i < half; i += LANES) {
        Floats a = load(x + i, half - i, 0), b = load(x + half + i, half - i, 0);
        Floats cosine = load(rotation + i, half - i, 0), sine = load(rotation + half + i, half - i, 0);
        store(x + i, half - i, a * cosine - b * sine);
        store(x + half + i, half - i, b * cosine + a * sine);
    }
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
        float *query = head->qkv + j * 3 * width, *key = query + width, *value = key + width;
        if (head->rotation) {
            rotate(query, head->rotation + j * head_width, head_width / 2);
            rotate(key, head->rotation + j * head_width, head_width / 2);
        }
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
        /* The block works on the `n` keys from `low` on, which hold all that its queries see. */
        Int low = max(0, first - head->reach) / (2 * LANES) * (2 * LANES);
        Int n = min(length, first + n_queries + head->reach) - low;
        multiply_floats(queries, keys + low, scores, head_width, n, stride);
        for (Int q = 0; q < n_queries; q++) {
            float *row = scores + q * stride;
            Int own = first + q - low;
            for (Int j = 0; j < own - head->reach; j++) row[j] = -INFINITY;
            for (Int j = own + head->reach + 1; j < n; j++) row[j] = -INFINITY;
            totals[q] = exponentiate(row, n, scale, head->bias ? head->bias - own : NULL);
        }
        multiply_floats(weights, values + low * n_values, mixed, n, n_values, n_values);
        for (Int q = 0; q < n_queries; q++)
            for (Int i = 0; i < head_width; i += LANES)
                store(head->output + (first + q) * width + i, head_width - i,
                      load(mixed + q * n_values + i, LANES, 0) * (1 / totals[q]));
    }
}

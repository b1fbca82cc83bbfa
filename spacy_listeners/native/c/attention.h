/* Attention for one head of one window. arithmetic.h includes this.
 *
 * It takes a block of queries at a time, with one query in each lane. So the softmax needs no sums
 * across lanes, which would take most of the time in a short window.
 *
 * In an int8 encoder on x86, both products use *shorts*: two 16-bit integers take the place of one
 * float, which halves the multiplications. Keys and values are scaled so that their largest is
 * TOP. Each query, and its weights, are scaled so that their sizes sum to TOP. So no sum overflows. */

#define BLOCK (2 * LANES)
#define ROWS (LANES == 16 ? 8 : 4) /* The sums of this many rows of a block fit in the registers. */
#define TOP 32767.0f
#define LONGEST_IN_SHORTS 512 /* With more keys, too many small weights would round to zero. */
#define EACH_HALF UNROLLED for (int h = 0; h < 2; h++)
#define AT(row) ((row) + h * LANES)

#ifndef DOT_SHORTS
#define DOT_SHORTS(sums, a, b) (sums) /* Never reached: see `attend`. */
#define HAS_SHORTS 0
#endif

/* c[ROWS][BLOCK] = a[ROWS][depth] b[depth][BLOCK], times a factor for each column. a[r][k] lies at
 * r * row_step + k * step, and the rows of `b` are `stride` apart. */
INLINE void multiply_block(int in_shorts, const float *a, Int row_step, Int step, const float *b,
                           Int stride, Int depth, const Floats *factors, float *c) {
    Floats sums[ROWS][2];
    Ints whole[ROWS][2];
    UNROLLED for (int r = 0; r < ROWS; r++) EACH_HALF sums[r][h] = splat(0), whole[r][h] = (Ints){0};
    for (Int k = 0; k < depth; k += 1 + in_shorts, a += step, b += stride)
        UNROLLED for (int r = 0; r < ROWS; r++) EACH_HALF {
            int32_t bits;
            memcpy(&bits, a + r * row_step, sizeof bits);
            Ints left = bits + (Ints){0}, right = (Ints)load(AT(b), LANES, 0);
            if (in_shorts) whole[r][h] = DOT_SHORTS(whole[r][h], left, right);
            else sums[r][h] += (Floats)left * (Floats)right;
        }
    UNROLLED for (int r = 0; r < ROWS; r++) EACH_HALF
        store(AT(c + r * BLOCK), LANES, (in_shorts ? to_floats(whole[r][h]) : sums[r][h]) * factors[h]);
}

/* Round BLOCK columns of `n` rows, times their factors, to shorts. Row i then holds the rows 2i and
 * 2i + 1. */
INLINE void pair_rows(float *rows, Int n, Int stride, const Floats *factors) {
    for (Int i = 0; i < n; i += 2) EACH_HALF {
        Floats low = load(AT(rows + i * stride), LANES, 0) * factors[h] + ROUNDER, high = {0};
        if (i + 1 < n) high = load(AT(rows + (i + 1) * stride), LANES, 0) * factors[h] + ROUNDER;
        store(AT(rows + i / 2 * stride), LANES, (Floats)(((Bits)low & 0xffff) | (Bits)high << 16));
    }
}

/* The factor that makes the largest of `n` floats TOP. It is NaN unless all are finite. */
INLINE float factor_for(const float *values, Int n) {
    Spread spread = spread_of(values, n);
    return TOP / (fmaxf(spread.high, -spread.low) + 1e-10f) + 0 * spread.mean_size;
}

/* Round `n` floats, times the factor, to shorts at the start of the same memory. */
INLINE void narrow(float *values, Int n, float factor) {
    for (Int i = 0; i < n; i += LANES) {
        Ints rounded = (Ints)(load(values + i, LANES, 0) * factor + ROUNDER);
        HalfShorts shorts = __builtin_convertvector(rounded, HalfShorts);
        memcpy(values + i / 2, &shorts, sizeof shorts);
    }
}

/* Give [keys][BLOCK] scores their distance bias, and hide the keys that are out of reach. */
INLINE void apply_distances(const Head *head, float *scores, Range keys, Range queries) {
    Floats lanes;
    UNROLLED for (int i = 0; i < LANES; i++) lanes[i] = i;
    for (Int j = keys.first; j < keys.end; j++, scores += BLOCK) EACH_HALF {
        Int distance = AT(queries.first) - j, n = queries.end - AT(queries.first);
        Floats x = load(AT(scores), LANES, 0);
        if (head->bias && n > 0) x += load(head->bias + distance, n, 0) * LOG2_E;
        Ints is_far = absolute(lanes + (float)distance) > (float)head->reach;
        store(AT(scores), LANES, x + (Floats)(is_far & (Ints)splat(-INFINITY)));
    }
}

/* Replace [n][BLOCK] scores by 2 to their power, scaled so that each query's largest is 1, and
 * write each query's total. */
INLINE void exponentiate(float *scores, Int n, Floats *totals) {
    Floats highest[2] = {splat(-INFINITY), splat(-INFINITY)}, sums[2] = {{0}};
    for (float *row = scores; row < scores + n * BLOCK; row += BLOCK)
        EACH_HALF highest[h] = larger(highest[h], load(AT(row), LANES, 0));
    for (float *row = scores; row < scores + n * BLOCK; row += BLOCK) EACH_HALF {
        Floats x = power_of_two(load(AT(row), LANES, 0) - highest[h]);
        store(AT(row), LANES, x);
        sums[h] += x;
    }
    EACH_HALF totals[h] = sums[h];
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

/* Copy `n` numbers, and then zeros up to `columns`. Stale numbers might be slow denormals. */
INLINE void copy_padded(float *target, Int columns, const float *source, Int n) {
    for (Int i = 0; i < columns; i += LANES)
        store(target + i, LANES, i < n ? load(source + i, n - i, 0) : splat(0));
}

/* Put these queries in the lanes of `block`, [columns][BLOCK], and write the factor that each got. */
INLINE void gather_queries(int in_shorts, const Head *head, Range queries, Int columns, float *block,
                           Floats *factors) {
    if (queries.end - queries.first < BLOCK) copy_padded(block, columns * BLOCK, NULL, 0);
    for (Int q = queries.first; q < queries.end; q++) {
        const float *query = head->qkv + q * 3 * head->width;
        UNROLLED for (Int i = 0; i < head->head_width; i++) block[i * BLOCK + q - queries.first] = query[i];
    }
    EACH_HALF factors[h] = splat(1);
    if (!in_shorts) return;
    Floats sizes[2] = {splat(1e-10f), splat(1e-10f)};
    for (Int i = 0; i < head->head_width; i++) EACH_HALF sizes[h] += absolute(load(AT(block + i * BLOCK), LANES, 0));
    EACH_HALF factors[h] = TOP / sizes[h];
    pair_rows(block, head->head_width, BLOCK, factors);
}

INLINE void attend_in(int in_shorts, const Head *head, float *scratch) {
    Int length = head->length, head_width = head->head_width, width = head->width;
    Int columns = round_up(head_width, BLOCK), key_step = columns >> in_shorts;
    float *keys = scratch;                            /* [length + ROWS][columns] */
    float *values = keys + (length + ROWS) * columns; /* [length][columns] */
    float *block = values + length * columns;         /* [columns][BLOCK] */
    float *scores = block + columns * BLOCK;          /* [length + ROWS][BLOCK] */

    for (Int j = 0; j < length; j++) {
        float *query = head->qkv + j * 3 * width, *key = query + width, *value = key + width;
        if (head->rotation) {
            rotate(query, head->rotation + j * head_width, head_width / 2);
            rotate(key, head->rotation + j * head_width, head_width / 2);
        }
        copy_padded(keys + j * columns, columns, key, head_width);
        copy_padded(values + j * columns, columns, value, head_width);
    }
    float key_factor = 1, value_factor = 1;
    if (in_shorts) {
        narrow(keys, length * columns, key_factor = factor_for(keys, length * columns));
        value_factor = factor_for(values, length * columns);
        Floats factors[2] = {splat(value_factor), splat(value_factor)};
        for (Int i = 0; i < columns; i += BLOCK) pair_rows(values + i, length, columns, factors);
    }
    copy_padded(keys + length * key_step, ROWS * key_step, NULL, 0);

    for (Int first = 0; first < length; first += BLOCK) {
        Range queries = {first, min(length, first + BLOCK)};
        Range seen = {max(0, first - head->reach) / 2 * 2, min(length, queries.end + head->reach)};
        Int n_keys = seen.end - seen.first;
        Floats factors[2], totals[2];
        gather_queries(in_shorts, head, queries, columns, block, factors);
        EACH_HALF factors[h] = LOG2_E / sqrtf(head_width) / key_factor / factors[h];
        for (Int j = 0; j < n_keys; j += ROWS)
            multiply_block(in_shorts, keys + (seen.first + j) * key_step, key_step, 1, block, BLOCK,
                           head_width, factors, scores + j * BLOCK);
        if (head->bias || head->reach < length) apply_distances(head, scores, seen, queries);
        exponentiate(scores, n_keys, totals);
        EACH_HALF factors[h] = TOP / totals[h];
        if (in_shorts) pair_rows(scores, n_keys, BLOCK, factors);

        /* `0 * totals` passes on a NaN that rounding to shorts would hide. */
        float shares[BLOCK], mixed[ROWS * BLOCK];
        EACH_HALF store(AT(shares), LANES, in_shorts ? 1 / TOP + 0 * totals[h] : 1 / totals[h]);
        EACH_HALF factors[h] = splat(1 / value_factor);
        for (Int q = 0; first + q < queries.end; q += ROWS)
            for (Int i = 0; i < head_width; i += BLOCK) {
                multiply_block(in_shorts, scores + q, 1, BLOCK, values + (seen.first >> in_shorts) * columns + i,
                               columns, n_keys, factors, mixed);
                for (Int r = 0; r < min(ROWS, queries.end - first - q); r++)
                    EACH_HALF if (AT(i) < head_width)
                        store(AT(head->output + (first + q + r) * width + i), head_width - AT(i),
                              load(AT(mixed + r * BLOCK), LANES, 0) * shares[q + r]);
            }
    }
}

/* `scratch` holds (2 * columns + PAD) * (length + PAD) floats, where `columns` is the head's width
 * rounded up to PAD. */
FUNCTION void attend(const Head *head, float *scratch) {
    if (HAS_SHORTS && head->may_round && head->length <= LONGEST_IN_SHORTS) attend_in(1, head, scratch);
    else attend_in(0, head, scratch);
}

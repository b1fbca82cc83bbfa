/* The heads' dense layer, and the parser's tree decoder. */
#include "heads.h"

#include <math.h>
#include <string.h>

typedef struct {
    const Kernel *kernel;
    const Dense *dense;
} DenseJob;

static void sum_terms(const float *const *terms, Int n_terms, Int width, float *restrict sums) {
    memset(sums, 0, width * sizeof(float));
    for (Int t = 0; t < n_terms; t++)
        for (Int i = 0; i < width; i++) sums[i] += terms[t][i];
    for (Int i = 0; i < width; i++) sums[i] = sums[i] < 0 ? 0 : sums[i];
}

static void dense_rows(const void *job, Int task, Int member) {
    const Kernel *kernel = ((const DenseJob *)job)->kernel;
    const Dense *dense = ((const DenseJob *)job)->dense;
    const Linear *linear = &dense->linear;
    Int first = task * DENSE_ROWS, n_rows = min(DENSE_ROWS, dense->n_rows - first);
    Int width = linear->n_inputs, vector_width = dense->vector_width, slot = member * DENSE_ROWS;
    float *inputs = dense->inputs + slot * width;
    /* There is no adapter, so `adapted` is never read. */
    Quantized quantized = {dense->bytes + slot * depth_of(linear), dense->rows + slot, inputs};
    for (Int r = 0; r < n_rows; r++) {
        float *row = inputs + r * width;
        if (vector_width) {
            memcpy(row, dense->vectors[first + r], vector_width * sizeof(float));
            kernel->normalize(row, vector_width, &dense->norm, dense->epsilon);
        }
        sum_terms(dense->terms + (first + r) * dense->n_terms, dense->n_terms, width - vector_width,
                  row + vector_width);
        kernel->quantize(linear, inputs, quantized, r);
    }
    Range panels = {0, divide_up(linear->n_outputs, kernel->panel_width)};
    kernel->multiply(linear, quantized, (Range){0, n_rows}, panels,
                     dense->outputs + first * linear->n_outputs, STORE);
}

void run_dense(const Kernel *kernel, const Dense *dense, Team *team) {
    team_run(team, dense_rows, &(DenseJob){kernel, dense}, divide_up(dense->n_rows, DENSE_ROWS));
}

/* Separate sums, because a compiler may not reorder one sum to use vectors. */
static float dot_product(const float *a, const float *b, Int width) {
    enum { SUMS = 16 };
    float sums[SUMS] = {0}, total = 0;
    Int i = 0;
    for (; i + SUMS <= width; i += SUMS)
        for (int k = 0; k < SUMS; k++) sums[k] += a[i + k] * b[i + k];
    for (; i < width; i++) total += a[i] * b[i];
    for (int k = 0; k < SUMS / 4; k++) total += (sums[k] + sums[k + 4]) + (sums[k + 8] + sums[k + 12]);
    return total;
}

/* The state of the search in a sentence of n words. A group is a word, or a cycle of groups. */
typedef struct {
    Int n;
    double *scores;   /* [2 * n][n] The best arc into each group from each word. */
    int32_t *targets; /* [2 * n][n] The word at which that arc ends. */
    int32_t *top;     /* [n] The largest group that holds each word. */
    int32_t *chosen;  /* [2 * n] The word that each group takes its arc from. */
    int32_t *parent;  /* [2 * n] The cycle that holds each group, or -1. */
} Search;

/* Make the cycle through `first` into the new group `cycle`. */
static void contract(const Search *s, Int first, Int cycle) {
    Int n = s->n, member = first;
    s->parent[cycle] = -1;
    do {
        s->parent[member] = cycle;
        member = s->top[s->chosen[member]];
    } while (member != first);
    for (Int head = 0; head < n; head++) {
        /* A group's column for one of its own words is the score of that word as the root. */
        int is_within = s->parent[s->top[head]] == cycle, is_set = 0;
        do {
            double gain = s->scores[member * n + head] - s->scores[member * n + s->chosen[member]];
            if (is_within ? member == s->top[head] : !is_set || gain > s->scores[cycle * n + head]) {
                s->scores[cycle * n + head] = gain;
                s->targets[cycle * n + head] = s->targets[member * n + head];
                is_set = 1;
            }
            member = s->top[s->chosen[member]];
        } while (member != first);
    }
    for (Int word = 0; word < n; word++)
        if (s->parent[s->top[word]] == cycle) s->top[word] = cycle;
}

/* The column with the best score among the words within a group, or among the others. Else -1. */
static Int best_column(const Search *s, Int group, int within) {
    const double *row = s->scores + group * s->n;
    Int best = -1;
    for (Int word = 0; word < s->n; word++)
        if ((s->top[word] == group) == within && (best < 0 || row[word] > row[best])) best = word;
    return best;
}

/* Chu-Liu-Edmonds with one root, in time n * n: see heads/graph_parser/trees.py. The first n rows
 * of `scores` are the input, and stay as they are. */
static void best_tree(const Search *s, Int *heads) {
    Int n = s->n, n_groups = n, group = 0;
    for (Int word = 0; word < n; word++) {
        s->top[word] = word;
        s->parent[word] = -1;
        for (Int head = 0; head < n; head++) s->targets[word * n + head] = word;
    }
    for (; (s->chosen[group] = best_column(s, group, 0)) >= 0; group++) {
        Int above = s->top[s->chosen[group]];
        while (above < group) above = s->top[s->chosen[above]];
        if (above == group) contract(s, group, n_groups++);
    }
    s->chosen[group] = best_column(s, group, 1);
    for (; group >= 0; group--) {
        if (s->chosen[group] < 0) continue;
        Int word = s->targets[group * n + s->chosen[group]];
        heads[word] = s->chosen[group];
        for (Int inner = word; inner != group; inner = s->parent[inner]) s->chosen[inner] = -1;
    }
}

static void parse_sentence(const void *job, Int sentence, Int member) {
    const Trees *trees = job;
    Int first = trees->starts[sentence], n = trees->starts[sentence + 1] - first;
    Int reach = trees->reach, longest = trees->longest, *heads = trees->heads + first;
    double *scores = trees->scores + member * 2 * longest * longest;
    int32_t *numbers = trees->numbers + member * 2 * longest * (longest + 4);
    for (Int word = 0; word < n; word++) {
        for (Int head = 0; head < n; head++) {
            Int i = first + word, j = first + head, offset = reach - min(reach, -min(reach, j - i));
            scores[word * n + head] =
                trees->scale * dot_product(trees->queries[i], trees->keys[j], trees->width) +
                trees->to_head[i][offset] + trees->to_dependent[j][offset] +
                (j == heads[word]) * trees->bonus;
        }
    }
    best_tree(&(Search){n, scores, numbers + 5 * n, numbers, numbers + n, numbers + 3 * n}, heads);
    for (Int word = 0; word < n; word++) {
        const double *row = scores + word * n;
        float total = 0;
        for (Int head = 0; head < n; head++)
            total += expf(fmin(80, fmax(-80, (row[head] - row[heads[word]]) / trees->temperature)));
        trees->probabilities[first + word] = 1 / total;
        heads[word] += first;
    }
}

void find_trees(const Trees *trees, Team *team) {
    team_run(team, parse_sentence, trees, trees->n_sentences);
}

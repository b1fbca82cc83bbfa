/* Logistic regression on hashed features of each gap between two characters. A run is a stretch of
 * text without whitespace. Features stay within the gap's run, so a term is cut alike wherever it
 * stands between spaces. Saved weights depend on every feature and on their order: a change here
 * needs a new format version in words/tokenizer.py. */
#include "words.h"

#include <math.h>

enum { NEAR = 4 };        /* The longest n-gram at a gap */
enum { FAR = 20 };        /* No feature looks further from its gap, which keeps the time linear */
enum { EDGE = 0x110000 }; /* Stands for the characters outside the run. No code point is as high */
enum { MAX_FEATURES = 64 };

/* The score that a gap beside a space, a punctuation mark or a symbol starts from. Weights of zero
 * thus cut there and nowhere else, as they should for marks that the corpus lacks. */
static const float PRIOR = 4;
static const float RATE = 0.15f;

/* The gap before the character `at`, in the run from `start` to `end`. */
typedef struct {
    int64_t start, at, end;
} Gap;

/* The characters on one side of a gap, read away from the gap. */
typedef struct {
    uint64_t letters[NEAR + 1]; /* The hashes of the nearest 0, 1, 2, ... characters */
    uint64_t shapes[NEAR + 1];  /* The same, with a letter or a digit replaced by its kind */
    uint64_t kind;              /* Of the nearest character */
    uint64_t whole;             /* The hash of the characters up to the run's edge */
    uint64_t outline;           /* Their shapes without repeats: "Xx-d" for "Covid-19" */
    uint64_t part;              /* The characters up to the next punctuation */
    uint64_t word;              /* The characters of the word so far, on the left */
} Side;

static uint64_t mix(uint64_t hash, uint64_t value) {
    return ((hash << 23 | hash >> 41) + value + 1) * 0x9E3779B97F4A7C15u;
}

/* Read `length` characters from `first` on, in the direction `step`. The first `n_word` of them
 * belong to the word so far. */
static Side read_side(const Text *text, int64_t first, int step, int64_t length, int64_t n_word) {
    Side side = {.kind = text->kinds[first]};
    uint64_t last_shape = 0;
    int in_part = 1;
    for (int64_t n = 0; n < NEAR || (n < length && n < FAR); n++) {
        uint64_t letter = n < length ? text->letters[first + n * step] : EDGE;
        uint64_t kind = n < length ? text->kinds[first + n * step] : SPACE;
        uint64_t shape = kind >= LETTER ? EDGE + kind : letter;
        if (n < NEAR) {
            side.letters[n + 1] = mix(side.letters[n], letter);
            side.shapes[n + 1] = mix(side.shapes[n], shape);
        }
        in_part &= n == 0 || kind >= LETTER;
        side.whole = mix(side.whole, letter);
        if (shape != last_shape) side.outline = mix(side.outline, last_shape = shape);
        if (in_part) side.part = side.whole;
        if (n < n_word) side.word = side.whole;
    }
    return side;
}

/* Write the gap's features and return their number. The gap's word began at `word_start`. */
static int find_features(const Text *text, Gap gap, int64_t word_start, uint64_t *features) {
    Side left = read_side(text, gap.at - 1, -1, gap.at - gap.start, gap.at - word_start);
    Side right = read_side(text, gap.at, 1, gap.end - gap.at, 0);
    int n = 0;
    for (int i = 0; i <= NEAR; i++)
        for (int j = 0; j <= NEAR; j++) {
            if (i + j <= NEAR) features[n++] = mix(left.letters[i], right.letters[j]);
            if (i <= 2 && j <= 2) features[n++] = mix(left.shapes[i], right.shapes[j]);
        }
    for (int j = 0; j <= 3; j++) features[n++] = mix(left.word, right.letters[j]);
    features[n++] = left.kind;
    features[n++] = right.kind;
    features[n++] = mix(left.kind, right.kind);
    features[n++] = left.whole;
    features[n++] = right.whole;
    features[n++] = mix(left.whole, right.whole);
    features[n++] = left.outline;
    features[n++] = right.outline;
    features[n++] = mix(left.outline, right.outline);
    features[n++] = mix(left.outline, right.whole);
    features[n++] = mix(left.part, right.part);
    features[n++] = mix(left.part, right.shapes[1]);
    for (int i = 1; i <= 3; i++) features[n++] = mix(left.letters[i], right.part);
    return n;
}

/* Decide whether to cut at the gap. With gold cuts, take one step of Adagrad towards them. */
static void decide(const Text *text, Gap gap, int64_t word_start) {
    uint64_t features[MAX_FEATURES];
    int n = find_features(text, gap, word_start, features);
    int after_space = text->kinds[gap.at - 1] == SPACE;
    float score = text->kinds[gap.at - 1] < LETTER || text->kinds[gap.at] < LETTER ? PRIOR : 0;
    for (int i = 0; i < n; i++) {
        features[i] = mix(features[i], 2 * i + after_space) >> (64 - WEIGHT_BITS);
        score += text->weights[features[i]];
    }
    text->cuts[gap.at] = text->gold ? text->gold[gap.at] : score > 0;
    if (!text->gold) return;
    float error = 1 / (1 + expf(-score)) - text->gold[gap.at];
    if (fabsf(error) < 1e-3f) return; /* Most gaps are easy, and skipping them saves time. */
    for (int i = 0; i < n; i++) {
        text->squares[features[i]] += error * error;
        text->weights[features[i]] -= RATE * error / sqrtf(text->squares[features[i]]);
    }
}

/* Replace each UNDECIDED in `cuts` by CUT or JOIN. A token keeps one space after it, and any other
 * whitespace is a token of its own, as in spaCy. A word may go on over a single space. */
void decide_gaps(const Text *text) {
    const uint32_t *kinds = text->kinds;
    int64_t start = 0, end = 0, previous_start = 0, word_start = 0;
    for (int64_t i = 0; i < text->length; i++) {
        int after_run = i > 0 && kinds[i - 1] > WHITESPACE;
        int after_one_space = i > 1 && kinds[i - 1] == SPACE && kinds[i - 2] > WHITESPACE;
        if (kinds[i] <= WHITESPACE) {
            text->cuts[i] = i == 0 || after_one_space || (after_run && kinds[i] != SPACE);
            continue;
        }
        if (!after_run) {
            previous_start = start;
            for (start = end = i; end < text->length && kinds[end] > WHITESPACE;) end++;
        }
        if (!after_run && !after_one_space)
            text->cuts[i] = CUT;
        else if (text->cuts[i] == UNDECIDED)
            decide(text, (Gap){after_run ? start : previous_start, i, end}, word_start);
        if (text->cuts[i]) word_start = i;
    }
}

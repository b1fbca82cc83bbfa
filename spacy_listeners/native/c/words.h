/* The learned tokenizer's model. words/cuts.py is its only caller. */
#include <stdint.h>

enum { JOIN, CUT, UNDECIDED };

/* The kinds of character that the model tells by number. Those from LETTER on are letters and
 * digits, and those between WHITESPACE and LETTER are punctuation and symbols. */
enum { SPACE, WHITESPACE, LETTER = 32 };

enum { WEIGHT_BITS = 19 };

typedef struct {
    int64_t length;
    const uint32_t *letters; /* [length], lowercased */
    const uint32_t *kinds;   /* [length] */
    uint8_t *cuts;           /* [length]: whether a token starts at the character */
    float *weights;          /* [1 << WEIGHT_BITS] */
    const uint8_t *gold;     /* [length]: the right cuts to learn from, or NULL to predict */
    float *squares;          /* [1 << WEIGHT_BITS]: Adagrad's sums, when learning */
} Text;

void decide_gaps(const Text *text);

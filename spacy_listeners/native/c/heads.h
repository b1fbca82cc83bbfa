/* What the pipeline's heads compute. structs.py mirrors both structs field by field. */
#ifndef HEADS_H
#define HEADS_H

#include "team.h"

#define DENSE_ROWS 48 /* The rows of one task. */

/* For each row: linear([normalized vector, ReLU of a sum of table rows]). Inputs come as addresses,
 * so that Python need not copy the documents' vectors into one array. */
typedef struct {
    Int n_rows, n_threads, vector_width, n_terms;
    double epsilon;
    const float *const *vectors; /* [n_rows], unless vector_width is 0. */
    const float *const *terms;   /* [n_rows][n_terms] Each has n_inputs - vector_width floats. */
    float *outputs;              /* [n_rows][n_outputs] */
    float *inputs;               /* Scratch: [n_threads][DENSE_ROWS][n_inputs] */
    uint8_t *bytes;              /* Scratch: [n_threads][DENSE_ROWS][depth_of(linear)] */
    Row *rows;                   /* Scratch: [n_threads][DENSE_ROWS] */
    Norm norm;
    Linear linear;
} Dense;

/* The best tree of each sentence. The arc to word i from word j scores scale * queries[i] .
 * keys[j], plus to_head[i] and to_dependent[j] at the offset j - i. The arc from a word to itself
 * makes it the root. */
typedef struct {
    Int n_sentences, n_threads, width, reach, longest;
    double scale, bonus, temperature;
    const Int *starts;           /* [n_sentences + 1] Each sentence's first word. */
    const float *const *queries, *const *keys;         /* [words][width] */
    const float *const *to_head, *const *to_dependent; /* [words][2 * reach + 1] */
    Int *heads;                  /* [words] In: a head that gets the bonus, or -1. Out: the head. */
    float *probabilities;        /* [words] Out: that of the head. */
    double *scores;              /* Scratch: [n_threads][2 * longest][longest] */
    int32_t *numbers;            /* Scratch: [n_threads][2 * longest][longest + 4] */
} Trees;

void run_dense(const Kernel *, const Dense *, Team *);
void find_trees(const Trees *, Team *);

#endif

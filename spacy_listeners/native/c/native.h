/* What the parts of the native runtime share. docs/native.md has the overview.
 *
 * The C allocates no buffer and checks no size: Python does both. structs.py mirrors Linear, Norm,
 * Layer, Table, Model and Call field by field. Matrices are row-major, with no gap between rows. */
#ifndef NATIVE_H
#define NATIVE_H

#include <stddef.h>
#include <stdint.h>

typedef int64_t Int;

#define GROUP 4       /* The bytes in a lane: four int8 inputs, which one instruction sums, or a float. */
#define PAD 32        /* Attention pads its copies of keys and values to a multiple of this. */
#define N_CUES 5      /* A piece's id has a bit for each cue, from FIRST_BIT on: see cues.py. */
#define FIRST_BIT 32
#define MAX_OUTLIERS 4
#define MAX_THREADS 256

enum { NO_ACTIVATION, GELU, GELU_TANH, SILU, RELU };
enum { STORE, ADD, SCALE }; /* What `multiply` does to its outputs with a result. */

/* It computes in int8 if it has `scales`, and else in fp32. */
typedef struct {
    Int n_inputs, n_outputs, activation, rank;
    Int has_outliers;     /* Whether to look for outliers in its inputs: see `quantize`. */
    const int8_t *panels; /* [panel][group of inputs][output in the panel][GROUP], zero-padded */
    /* [panel][1 + groups] For pairs.h: how many groups are paired, those, and then the others. */
    const uint16_t *order;
    const int32_t *sums;  /* [n_outputs] Each output's sum of int8 weights. */
    const float *scales;  /* [n_outputs] */
    const float *bias;    /* [n_outputs] */
    const float *down;    /* [rank][n_inputs] A low-rank adapter, if rank > 0. */
    const float *up;      /* [rank][n_outputs] */
} Linear;

typedef struct {
    const float *gain, *bias; /* NULL where a layer has no such norm. */
} Norm;

typedef struct {
    Linear qkv, mix, expand, gate, contract; /* If `gate` has panels, it scales `expand`'s output. */
    Norm qkv_norm, expand_norm;              /* On a block's input alone, as in ModernBERT. */
    Norm attention_norm, output_norm;        /* On the states after a block, as in BERT. */
    Int reach;                               /* The farthest that a piece sees. */
    const float *rotation; /* NULL, or [max_window][head width]: a position's cosines, then sines. */
} Layer;

/* Embeddings: int8 if there are `scales`, and else fp32. */
typedef struct {
    const void *values;  /* NULL, or [rows][embedding_width] */
    const float *scales; /* [rows] */
} Table;

typedef struct {
    Int width, embedding_width, n_heads, max_window;
    double epsilon;
    const float *distance_bias; /* NULL, or [n_heads][2 * max_window - 1], by query minus key. */
    Table pieces, types, cues, positions;
    Norm norm;
    Linear projection; /* From embedding_width to width, if it has panels. */
} Model;

/* A quantized row stands for step * (bytes - zero), plus its outliers. */
typedef struct {
    float step, zero;
    int32_t n_outliers, columns[MAX_OUTLIERS];
    float outliers[MAX_OUTLIERS];
} Row;

/* One run of the layers above `start`, up to `stop`. A chunk is a range of whole windows. */
typedef struct {
    Int start, stop;
    Int n_threads, n_chunks;
    Int max_rows, max_columns, max_rank; /* The largest chunk, layer and adapter. */
    Int attention_size;
    const Model *model;
    const Layer *const *layers; /* [stop] */
    const Int *ids;             /* [pieces] Read if start is -1. */
    const Int *windows;         /* [windows + 1] Each window's first piece. */
    const Int *chunks;          /* [n_chunks + 1] Each chunk's first window. */
    const float *states;        /* [pieces][width] Read unless start is -1. */
    float *const *outputs;      /* [stop + 1] By height: [pieces][width], or NULL below `stop`. */
    /* Scratch, with one slot for each thread. If there is one chunk, the threads share slot 0 of
     * all but `attention`. */
    float *wide;      /* [slot][max_rows][max_columns] */
    float *narrow;    /* [slot][max_rows][width] */
    uint8_t *bytes;   /* [slot][max_rows][max_columns][GROUP] */
    Row *rows;        /* [slot][max_rows] */
    float *adapted;   /* [slot][max_rows][max_rank] */
    float *attention; /* [slot][attention_size] */
} Call;

/* A linear layer's input. */
typedef struct {
    uint8_t *bytes; /* [rows][depth_of(linear)] */
    Row *rows;
    float *adapted; /* [rows][rank] Each row times the adapter's `down`. */
} Quantized;

/* One head of one window. */
typedef struct {
    Int length, head_width, width, reach;
    float *qkv;            /* [length][3 * width], from this head's first query column. */
    const float *bias;     /* NULL, or this head's distance bias at distance 0. */
    const float *rotation; /* As in Layer. Queries and keys are rotated in place. */
    float *output;         /* [length][width], from this head's first column. */
    Int may_round;         /* Whether 16-bit integers are exact enough, as beside int8 layers. */
} Head;

typedef struct {
    Int first, end;
} Range;

/* The arithmetic for one instruction set. arithmetic.h describes each function. */
typedef struct {
    const char *name;
    int (*is_usable)(void);
    Int panel_width, tile_height;
    void (*normalize)(float *row, Int width, const Norm *, float epsilon);
    void (*quantize)(const Linear *, float *inputs, Quantized, Int row);
    void (*multiply)(const Linear *, Quantized, Range rows, Range panels, float *outputs, int mode);
    void (*attend)(const Head *, float *scratch);
    void (*find_pairs)(const int8_t *panel, Int n_groups, uint16_t *order); /* Or NULL. */
} Kernel;

#if defined(__x86_64__) && __has_include(<avxvnniintrin.h>) /* Since GCC 11 and Clang 12. */
#define COMPILES_AVX_VNNI
#endif
extern const Kernel plain_kernel, dotprod_kernel;
extern const Kernel avx2_kernel, avx_vnni_kernel, avx512_kernel, avx512_vnni_kernel;

/* kernels.c */
extern const Kernel *const kernels[]; /* The fastest first, and NULL last. */
void pack(const Kernel *, const int8_t *weights, Int n_outputs, Int n_bytes, int8_t *panels,
          int32_t *sums, uint16_t *order);

static inline Int min(Int a, Int b) { return a < b ? a : b; }
static inline Int max(Int a, Int b) { return a > b ? a : b; }
static inline Int divide_up(Int a, Int b) { return (a + b - 1) / b; }
static inline Int round_up(Int a, Int b) { return divide_up(a, b) * b; }

/* The bytes in a row of a linear layer's inputs, and in an output's weights. */
static inline Int depth_of(const Linear *linear) {
    return linear->scales ? round_up(linear->n_inputs, GROUP) : GROUP * linear->n_inputs;
}

#endif

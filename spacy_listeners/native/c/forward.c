/* The forward pass of a BERT-shaped encoder. Read `run_chunk` and `run_layer` first.
 *
 * Each step is cut into tasks. No sum crosses a task's edge, so the result doesn't depend on the
 * cuts, on the threads or on the other windows. */
#include <string.h>

#include "native.h"
#include "team.h"

#define BLOCK_ROWS 192 /* The inputs of this many rows stay in the cache while panels pass by. */

const Kernel *const kernels[] = {
#if defined(__x86_64__)
    &vnni_kernel, &avx512_kernel, &avx2_kernel,
#elif defined(__aarch64__)
    &dotprod_kernel,
#endif
    &plain_kernel, NULL};

/* Lay [n_outputs][n_inputs] weights out as `Linear.panels`, which must hold zeros, and sum them. */
void pack(const Kernel *kernel, const int8_t *weights, Int n_outputs, Int n_inputs, int8_t *panels,
          int32_t *sums) {
    Int width = kernel->panel_width, depth = round_up(n_inputs, GROUP);
    for (Int output = 0; output < n_outputs; output++) {
        const int8_t *row = weights + output * n_inputs;
        int8_t *column = panels + output / width * width * depth + output % width * GROUP;
        Int i = 0;
        for (; i + GROUP <= n_inputs; i += GROUP) memcpy(column + i * width, row + i, GROUP);
        if (i < n_inputs) memcpy(column + i * width, row + i, n_inputs - i);
        int32_t sum = 0;
        for (i = 0; i < n_inputs; i++) sum += row[i];
        sums[output] = sum;
    }
}

typedef struct {
    const Kernel *kernel;
    const Call *call;
    Team *team;  /* NULL if one thread has the chunk to itself. */
    Int n_parts; /* How many tasks a step is cut into. */
    const Int *windows;
    Int n_windows, n_rows;
    float *states; /* [n_rows][width] Each layer changes them in place. */
    float *wide, *narrow, *attention;
    Quantized quantized;
} Chunk;

typedef struct {
    const Chunk *chunk;
    float *rows; /* What the step changes, or else reads. */
    const Linear *linear;
    const Norm *norm;
    int add;
} Step;

static Range part_of(Int total, Int part, Int n_parts) {
    return (Range){total * part / n_parts, total * (part + 1) / n_parts};
}

static void embed_window(const void *job, Int window, Int member) {
    const Step *step = job;
    const Chunk *chunk = step->chunk;
    const Model *model = chunk->call->model;
    Int width = model->embedding_width, first = chunk->windows[window];
    for (Int piece = first; piece < chunk->windows[window + 1]; piece++) {
        Int id = chunk->call->ids[piece];
        const int8_t *embedding = model->pieces + id * width;
        const int8_t *position = model->positions + (piece - first) * width;
        float scale = model->piece_scales[id], position_scale = model->position_scales[piece - first];
        float *row = step->rows + (piece - chunk->windows[0]) * width;
        for (Int i = 0; i < width; i++)
            row[i] = embedding[i] * scale + model->type[i] + position[i] * position_scale;
        chunk->kernel->normalize(row, width, &model->norm, model->epsilon);
    }
}

static void prepare_part(const void *job, Int part, Int member) {
    const Step *step = job;
    const Chunk *chunk = step->chunk;
    const Model *model = chunk->call->model;
    Range rows = part_of(chunk->n_rows, part, chunk->n_parts);
    for (Int row = rows.first; row < rows.end; row++) {
        if (step->norm)
            chunk->kernel->normalize(step->rows + row * model->width, model->width, step->norm,
                                     model->epsilon);
        if (step->linear) chunk->kernel->quantize(step->linear, step->rows, chunk->quantized, row);
    }
}

static void multiply_part(const void *job, Int task, Int member) {
    const Step *step = job;
    const Chunk *chunk = step->chunk;
    const Kernel *kernel = chunk->kernel;
    Int n_panels = divide_up(step->linear->n_outputs, kernel->panel_width);
    Range rows = part_of(chunk->n_rows, task / chunk->n_parts, divide_up(chunk->n_rows, BLOCK_ROWS));
    Range panels = part_of(n_panels, task % chunk->n_parts, chunk->n_parts);
    kernel->multiply(step->linear, chunk->quantized, rows, panels, step->rows, step->add);
}

static void attend_part(const void *job, Int part, Int member) {
    const Chunk *chunk = job;
    const Model *model = chunk->call->model;
    Int width = model->width, head_width = width / model->n_heads, reach = model->max_window - 1;
    Range heads = part_of(model->n_heads, part % chunk->n_parts, chunk->n_parts);
    const Int *window = chunk->windows + part / chunk->n_parts;
    Int row = window[0] - chunk->windows[0];
    for (Int i = heads.first; i < heads.end; i++) {
        Head head = {.length = window[1] - window[0], .head_width = head_width, .width = width,
                     .qkv = chunk->wide + row * 3 * width + i * head_width,
                     .output = chunk->narrow + row * width + i * head_width};
        if (model->distance_bias) head.bias = model->distance_bias + i * (2 * reach + 1) + reach;
        chunk->kernel->attend(&head, chunk->attention + member * chunk->call->attention_size);
    }
}

/* Normalize the rows in place, then quantize them as the input of `linear`. Either may be NULL. */
static void prepare(const Chunk *chunk, float *rows, const Norm *norm, const Linear *linear) {
    team_run(chunk->team, prepare_part, &(Step){chunk, rows, linear, norm, 0}, chunk->n_parts);
}

enum { STORE, ADD };

/* Apply `linear` to the rows that were prepared last. */
static void multiply(const Chunk *chunk, const Linear *linear, int add, float *outputs) {
    Int n_tasks = divide_up(chunk->n_rows, BLOCK_ROWS) * chunk->n_parts;
    team_run(chunk->team, multiply_part, &(Step){chunk, outputs, linear, NULL, add}, n_tasks);
}

static void embed(const Chunk *chunk) {
    const Linear *projection = &chunk->call->model->projection;
    Step step = {.chunk = chunk, .rows = projection->panels ? chunk->wide : chunk->states};
    team_run(chunk->team, embed_window, &step, chunk->n_windows);
    if (!projection->panels) return;
    prepare(chunk, chunk->wide, NULL, projection);
    multiply(chunk, projection, STORE, chunk->states);
}

static void run_layer(const Chunk *chunk, const Layer *layer) {
    prepare(chunk, chunk->states, NULL, &layer->qkv);
    multiply(chunk, &layer->qkv, STORE, chunk->wide);
    team_run(chunk->team, attend_part, chunk, chunk->n_windows * chunk->n_parts);
    prepare(chunk, chunk->narrow, NULL, &layer->mix);
    multiply(chunk, &layer->mix, ADD, chunk->states);

    prepare(chunk, chunk->states, &layer->attention_norm, &layer->expand);
    multiply(chunk, &layer->expand, STORE, chunk->wide);
    prepare(chunk, chunk->wide, NULL, &layer->contract);
    multiply(chunk, &layer->contract, ADD, chunk->states);
    prepare(chunk, chunk->states, &layer->output_norm, NULL);
}

/* Take one chunk from height `start` to `stop`. `job` is a Chunk with only its first fields set. */
static void run_chunk(const void *job, Int number, Int slot) {
    Chunk chunk = *(const Chunk *)job;
    const Call *call = chunk.call;
    Int width = call->model->width, rows_before = slot * call->max_rows;
    chunk.windows = call->windows + call->chunks[number];
    chunk.n_windows = call->chunks[number + 1] - call->chunks[number];
    chunk.n_rows = chunk.windows[chunk.n_windows] - chunk.windows[0];
    chunk.wide = call->wide + rows_before * call->max_columns;
    chunk.narrow = call->narrow + rows_before * width;
    chunk.quantized.bytes = call->bytes + rows_before * call->max_columns;
    chunk.quantized.rows = call->rows + rows_before;
    chunk.quantized.adapted = call->adapted + rows_before * call->max_rank;
    chunk.attention = call->attention + slot * call->attention_size;

    Int offset = chunk.windows[0] * width;
    size_t size = chunk.n_rows * width * sizeof(float);
    chunk.states = call->outputs[call->stop] + offset;
    if (call->start >= 0) memcpy(chunk.states, call->states + offset, size);
    for (Int height = call->start + 1; height <= call->stop; height++) {
        if (height == 0) embed(&chunk);
        else run_layer(&chunk, call->layers[height - 1]);
        if (height < call->stop && call->outputs[height])
            memcpy(call->outputs[height] + offset, chunk.states, size);
    }
}

/* Threads take whole chunks, and never wait for each other. If there is only one chunk, they share
 * each of its steps instead. */
void forward(const Kernel *kernel, const Call *call) {
    Team team;
    team_start(&team, call->n_threads);
    Chunk chunk = {.kernel = kernel, .call = call, .n_parts = 1};
    if (call->n_chunks == 1 && team.size > 1) {
        chunk.team = &team;
        chunk.n_parts = team.size;
        run_chunk(&chunk, 0, 0);
    } else {
        team_run(&team, run_chunk, &chunk, call->n_chunks);
    }
    team_end(&team);
}

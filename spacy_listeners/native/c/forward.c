/* The forward pass of an encoder. Read `run_chunk` and `run_layer` first.
 *
 * Each step is cut into tasks. No sum crosses a task's edge, so the result doesn't depend on the
 * cuts, on the threads or on the other windows. */
#include <string.h>

#include "native.h"
#include "team.h"

#define BLOCK_ROWS 192 /* The inputs of this many rows stay in the cache while panels pass by. */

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
    const Layer *layer;
    const Linear *linear;
    Norm norm, input_norm;
    int mode;
} Step;

static Range part_of(Int total, Int part, Int n_parts) {
    return (Range){total * part / n_parts, total * (part + 1) / n_parts};
}

static void add_embedding(float *row, Table table, Int number, Int width) {
    if (table.scales) {
        const int8_t *values = (const int8_t *)table.values + number * width;
        float scale = table.scales[number];
        for (Int i = 0; i < width; i++) row[i] += values[i] * scale;
    } else if (table.values) {
        const float *values = (const float *)table.values + number * width;
        for (Int i = 0; i < width; i++) row[i] += values[i];
    }
}

static void embed_window(const void *job, Int window, Int member) {
    const Step *step = job;
    const Chunk *chunk = step->chunk;
    const Model *model = chunk->call->model;
    Int width = model->embedding_width, first = chunk->windows[window];
    for (Int piece = first; piece < chunk->windows[window + 1]; piece++) {
        float *row = memset(step->rows + (piece - chunk->windows[0]) * width, 0, width * sizeof *row);
        Int id = chunk->call->ids[piece];
        add_embedding(row, model->pieces, id & ((1LL << FIRST_BIT) - 1), width);
        for (Int cue = 0; cue < N_CUES; cue++)
            if (id >> (FIRST_BIT + cue) & 1) add_embedding(row, model->cues, cue, width);
        add_embedding(row, model->types, 0, width);
        add_embedding(row, model->positions, piece - first, width);
        chunk->kernel->normalize(row, width, &model->norm, model->epsilon);
    }
}

static void prepare_part(const void *job, Int part, Int member) {
    const Step *step = job;
    const Chunk *chunk = step->chunk;
    const Kernel *kernel = chunk->kernel;
    Int width = chunk->call->model->width;
    float epsilon = chunk->call->model->epsilon;
    Range rows = part_of(chunk->n_rows, part, chunk->n_parts);
    for (Int row = rows.first; row < rows.end; row++) {
        float *inputs = step->rows;
        if (step->norm.gain) kernel->normalize(inputs + row * width, width, &step->norm, epsilon);
        if (step->input_norm.gain) {
            inputs = chunk->narrow;
            memcpy(inputs + row * width, step->rows + row * width, width * sizeof *inputs);
            kernel->normalize(inputs + row * width, width, &step->input_norm, epsilon);
        }
        if (step->linear) kernel->quantize(step->linear, inputs, chunk->quantized, row);
    }
}

static void multiply_part(const void *job, Int task, Int member) {
    const Step *step = job;
    const Chunk *chunk = step->chunk;
    const Kernel *kernel = chunk->kernel;
    Int n_panels = divide_up(step->linear->n_outputs, kernel->panel_width);
    Range rows = part_of(chunk->n_rows, task / chunk->n_parts, divide_up(chunk->n_rows, BLOCK_ROWS));
    Range panels = part_of(n_panels, task % chunk->n_parts, chunk->n_parts);
    kernel->multiply(step->linear, chunk->quantized, rows, panels, step->rows, step->mode);
}

static void attend_part(const void *job, Int part, Int member) {
    const Step *step = job;
    const Chunk *chunk = step->chunk;
    const Model *model = chunk->call->model;
    Int width = model->width, head_width = width / model->n_heads, middle = model->max_window - 1;
    Range heads = part_of(model->n_heads, part % chunk->n_parts, chunk->n_parts);
    const Int *window = chunk->windows + part / chunk->n_parts;
    Int row = window[0] - chunk->windows[0];
    for (Int i = heads.first; i < heads.end; i++) {
        Head head = {.length = window[1] - window[0], .head_width = head_width, .width = width,
                     .reach = step->layer->reach, .rotation = step->layer->rotation,
                     .qkv = chunk->wide + row * 3 * width + i * head_width,
                     .output = chunk->narrow + row * width + i * head_width,
                     .may_round = step->layer->qkv.scales != NULL};
        if (model->distance_bias) head.bias = model->distance_bias + i * (2 * middle + 1) + middle;
        chunk->kernel->attend(&head, chunk->attention + member * chunk->call->attention_size);
    }
}

/* Make `rows` the input of `linear`. First `norm` changes them in place, and then `input_norm` a
 * copy. The linear layer and both norms may be left out. */
#define PREPARE(...) \
    team_run(chunk->team, prepare_part, &(Step){.chunk = chunk, __VA_ARGS__}, chunk->n_parts)

/* Apply `linear` to the rows that were prepared last. */
static void multiply(const Chunk *chunk, const Linear *linear, int mode, float *outputs) {
    Step step = {.chunk = chunk, .rows = outputs, .linear = linear, .mode = mode};
    team_run(chunk->team, multiply_part, &step, divide_up(chunk->n_rows, BLOCK_ROWS) * chunk->n_parts);
}

static void embed(const Chunk *chunk) {
    const Linear *projection = &chunk->call->model->projection;
    Step step = {.chunk = chunk, .rows = projection->panels ? chunk->wide : chunk->states};
    team_run(chunk->team, embed_window, &step, chunk->n_windows);
    if (!projection->panels) return;
    PREPARE(.rows = chunk->wide, .linear = projection);
    multiply(chunk, projection, STORE, chunk->states);
}

static void run_layer(const Chunk *chunk, const Layer *layer) {
    PREPARE(.rows = chunk->states, .input_norm = layer->qkv_norm, .linear = &layer->qkv);
    multiply(chunk, &layer->qkv, STORE, chunk->wide);
    Step attention = {.chunk = chunk, .layer = layer};
    team_run(chunk->team, attend_part, &attention, chunk->n_windows * chunk->n_parts);
    PREPARE(.rows = chunk->narrow, .linear = &layer->mix);
    multiply(chunk, &layer->mix, ADD, chunk->states);

    PREPARE(.rows = chunk->states, .norm = layer->attention_norm,
            .input_norm = layer->expand_norm, .linear = &layer->expand);
    multiply(chunk, &layer->expand, STORE, chunk->wide);
    if (layer->gate.panels) multiply(chunk, &layer->gate, SCALE, chunk->wide);
    PREPARE(.rows = chunk->wide, .linear = &layer->contract);
    multiply(chunk, &layer->contract, ADD, chunk->states);
    PREPARE(.rows = chunk->states, .norm = layer->output_norm);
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
    chunk.quantized.bytes = call->bytes + rows_before * call->max_columns * GROUP;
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
void forward(const Kernel *kernel, const Call *call, Team *team) {
    Chunk chunk = {.kernel = kernel, .call = call, .n_parts = 1};
    if (call->n_chunks == 1 && team->size > 1) {
        chunk.team = team;
        chunk.n_parts = team->size;
        run_chunk(&chunk, 0, 0);
    } else {
        team_run(team, run_chunk, &chunk, call->n_chunks);
    }
}

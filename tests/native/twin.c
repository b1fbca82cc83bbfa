/* Checks each kernel that this CPU can run against the plain one, and all of them against scalar
 * arithmetic in doubles. It needs no Python, so it also runs on an emulated Arm.
 *
 * Usage: twin [KERNEL], where KERNEL must be among those checked. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "native.h"

#define N_CASES 150

static const Kernel *kernel;
static unsigned seed;
static void *buffers[64];
static int n_buffers;

/* Each buffer has exactly its size, so that AddressSanitizer sees any step outside it. */
static void *zeros(Int n, size_t size) { return buffers[n_buffers++] = calloc(n ? n : 1, size); }
static Int pick(Int low, Int high) { return low + rand() % (high - low + 1); }

static float *noise(Int n, float size) {
    float *values = zeros(n, sizeof(float));
    for (Int i = 0; i < n; i++) values[i] = size * pick(-1000, 1000) / 1000;
    return values;
}

static void expect(const char *what, double actual, double expected, double tolerance) {
    if (fabs(actual - expected) <= tolerance) return;
    printf("%s, seed %u: %s is %.9g, not %.9g\n", kernel->name, seed, what, actual, expected);
    exit(1);
}

static void check_normalize(void) {
    Int width = pick(1, 70);
    float *input = noise(width, 5), *row = memcpy(noise(width, 0), input, width * sizeof(float));
    Norm norm = {noise(width, 2), noise(width, 2)};
    kernel->normalize(row, width, &norm, 0.01f);
    double mean = 0, variance = 0;
    for (Int i = 0; i < width; i++) mean += (double)input[i] / width;
    for (Int i = 0; i < width; i++) variance += pow(input[i] - mean, 2) / width;
    for (Int i = 0; i < width; i++)
        expect("a normalized value", row[i],
               (input[i] - mean) / sqrt(variance + 0.01) * norm.gain[i] + norm.bias[i], 1e-4);
}

static double activate(double x, Int activation) {
    switch (activation) {
    case GELU: return x / 2 * (1 + erf(x / sqrt(2)));
    case GELU_TANH: return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case SILU: return x / (1 + exp(-x));
    case RELU: return fmax(x, 0);
    default: return x;
    }
}

/* Apply a linear layer by one kernel. */
static void apply(const Kernel *by, Linear linear, const void *weights, float *inputs,
                  Int n_rows, float *outputs, int mode) {
    Int depth = depth_of(&linear);
    Int n_panels = divide_up(linear.n_outputs, by->panel_width);
    int8_t *panels = zeros(n_panels * by->panel_width * depth, 1);
    int32_t *sums = zeros(linear.n_outputs, sizeof *sums);
    uint16_t *order = zeros(n_panels * (1 + depth / GROUP), sizeof *order);
    pack(by, weights, linear.n_outputs, linear.scales ? linear.n_inputs : depth, panels,
         linear.scales ? sums : NULL, order);
    linear.panels = panels;
    linear.sums = sums;
    linear.order = order;
    Quantized rows = {zeros(n_rows * depth, 1), zeros(n_rows, sizeof(Row)),
                      noise(n_rows * linear.rank, 0)};
    for (Int row = 0; row < n_rows; row++) by->quantize(&linear, inputs, rows, row);
    by->multiply(&linear, rows, (Range){0, n_rows}, (Range){0, n_panels}, outputs, mode);
}

static void check_linear(void) {
    Int n_in = pick(2, 150), n_out = pick(1, 150), n_rows = pick(1, 14), rank = pick(0, 2);
    Linear linear = {n_in, n_out, pick(NO_ACTIVATION, RELU), rank, pick(0, 1),
                     .scales = noise(n_out, 0.002f),
                     .bias = noise(n_out, 3), .down = noise(rank * n_in, 0.1f),
                     .up = noise(rank * n_out, 0.3f)};
    /* Half of the pairs are at the limit of the stored form, where a 16-bit sum is nearly full. */
    int8_t *weights = zeros(n_out * n_in, 1);
    for (Int i = 0; i < n_out * n_in; i++) {
        int before = i % n_in % 2 ? weights[i - 1] : 0;
        weights[i] = !before ? pick(-127, 127)
                     : pick(0, 1) ? pick(0, 127) * (before > 0 ? -1 : 1)
                                  : (before > 0 ? 128 : -128) - before;
    }
    /* Or two groups are at the limit where they may share a 16-bit sum, and some are past it. */
    for (Int i = 0, sign = pick(-1, 1); sign && i < n_out * n_in; i++)
        weights[i] = sign * (pick(0, 300) ? 32 : 35);
    /* Each row spans 254 steps of 1/64 and lies on them, so quantizing it loses nothing. */
    float *inputs = noise(n_rows * n_in, 0);
    for (Int r = 0; r < n_rows; r++) {
        Int zero = linear.has_outliers ? pick(100, 150) : pick(0, 254);
        for (Int i = 0; i < n_in; i++)
            inputs[r * n_in + i] = ((i == 0 ? 0 : i == 1 || r == 0 ? 254 : pick(0, 254)) - zero) / 64.f;
        /* Outliers must cost the other values nothing. */
        for (Int n = linear.has_outliers && n_in > 60 ? pick(0, 2) : 0; n; n--)
            inputs[r * n_in + pick(2, n_in - 1)] = pick(0, 1) ? 90.3f : -80.7f;
    }
    float *before = noise(n_rows * n_out, 1), *ours = noise(n_rows * n_out, 0);
    float *twins = noise(n_rows * n_out, 0);
    float *floats = noise(n_out * n_in, 0);
    for (Int i = 0; i < n_out * n_in; i++) floats[i] = weights[i] * linear.scales[i / n_in];
    if (pick(0, 1)) linear.scales = NULL;
    const void *given = linear.scales ? (void *)weights : floats;
    int mode = pick(STORE, SCALE);
    apply(kernel, linear, given, inputs, n_rows, memcpy(ours, before, n_rows * n_out * 4), mode);
    apply(&plain_kernel, linear, given, inputs, n_rows, memcpy(twins, before, n_rows * n_out * 4), mode);
    for (Int r = 0; r < n_rows; r++)
        for (Int o = 0; o < n_out; o++) {
            double x = linear.bias[o];
            for (Int i = 0; i < n_in; i++) {
                double weight = floats[o * n_in + i];
                for (Int k = 0; k < rank; k++)
                    weight += linear.up[k * n_out + o] * linear.down[k * n_in + i];
                x += inputs[r * n_in + i] * weight;
            }
            Int at = r * n_out + o;
            x = activate(x, linear.activation);
            x = mode == ADD ? before[at] + x : mode == SCALE ? before[at] * x : x;
            expect("an output", ours[at], x, 5e-5);
            expect("an output beside its twin", ours[at], twins[at], 5e-5);
        }
}

static void check_attend(void) {
    Int length = pick(1, 80), size = pick(1, 40), width = size + pick(0, 3), reach = pick(0, 80);
    float *qkv = noise(length * 3 * width, 2), *output = noise(length * width, 0);
    float *bias = pick(0, 1) ? noise(2 * length - 1, 3) + length - 1 : NULL;
    Int n_scratch = (2 * round_up(size, PAD) + PAD) * (length + PAD), may_round = pick(0, 1);
    float *rotation = size % 2 || pick(0, 1) ? NULL : noise(length * size, 0.7f);
    float *copy = memcpy(noise(length * 3 * width, 0), qkv, length * 3 * width * sizeof(float));
    kernel->attend(&(Head){length, size, width, reach, copy, bias, rotation, output, may_round},
                   zeros(n_scratch, sizeof(float)));
    for (Int row = 0, half = size / 2; rotation && row < 2 * length; row++) /* Queries and keys. */
        for (Int i = 0; i < half; i++) {
            float *x = qkv + row / 2 * 3 * width + row % 2 * width + i, a = x[0], b = x[half];
            const float *turn = rotation + row / 2 * size + i;
            x[0] = a * turn[0] - b * turn[half];
            x[half] = b * turn[0] + a * turn[half];
        }
    for (Int q = 0; q < length; q++) {
        double total = 0, sums[40] = {0};
        for (Int k = max(0, q - reach); k < min(length, q + reach + 1); k++) {
            const float *query = qkv + q * 3 * width, *key = qkv + k * 3 * width + width;
            double score = bias ? bias[q - k] : 0;
            for (Int i = 0; i < size; i++) score += query[i] * key[i] / sqrt(size);
            double weight = exp(score);
            total += weight;
            for (Int i = 0; i < size; i++) sums[i] += weight * key[width + i];
        }
        for (Int i = 0; i < width; i++) /* The columns past the head belong to the next one. */
            expect("an attended value", output[q * width + i], i < size ? sums[i] / total : 0,
                   may_round ? 1e-2 : 3e-5);
    }
}

int main(int n_arguments, char **arguments) {
    int is_missing = n_arguments > 1;
    for (const Kernel *const *each = kernels; (kernel = *each); each++) {
        if (!kernel->is_usable()) continue;
        for (seed = 1; seed <= N_CASES; seed++) {
            srand(seed);
            check_normalize();
            check_linear();
            check_attend();
            while (n_buffers) free(buffers[--n_buffers]);
        }
        printf("%s: %d cases passed\n", kernel->name, N_CASES);
        if (is_missing && !strcmp(kernel->name, arguments[1])) is_missing = 0;
    }
    if (is_missing) printf("This CPU can't run %s.\n", arguments[1]);
    return is_missing;
}

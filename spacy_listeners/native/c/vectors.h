/* Vectors of LANES numbers, in the notation that GCC and Clang share. */
#include <math.h>
#include <string.h>

#define FUNCTION static TARGET
#define INLINE static inline __attribute__((always_inline)) TARGET
#define UNROLLED _Pragma("GCC unroll 16")

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));
typedef int16_t HalfShorts __attribute__((vector_size(2 * LANES)));
typedef uint8_t Bytes __attribute__((vector_size(LANES)));

/* Each kernel's file defines these four. */

/* To each lane of `sums`, add its GROUP signed weights times the GROUP bytes of `inputs`. */
INLINE Ints dot(Ints sums, Ints inputs, Ints weights);
/* These return `b` where it is NaN, so that a clamp hides no NaN. */
INLINE Floats larger(Floats a, Floats b);
INLINE Floats smaller(Floats a, Floats b);
/* The lowest byte of each lane. */
INLINE Bytes low_bytes(Bits x);

INLINE Floats splat(float x) { return x - (Floats){0}; }

INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
INLINE Floats absolute(Floats x) { return (Floats)((Bits)x & 0x7fffffff); }

/* The first n numbers at `source`. Lanes past those hold `fill`. */
INLINE Floats load(const void *source, Int n, float fill) {
    Floats whole;
    if (__builtin_expect(n >= LANES, 1)) return memcpy(&whole, source, sizeof whole), whole;
    Floats part = splat(fill);
    memcpy(&part, source, n * sizeof(float));
    return part;
}

INLINE void store(float *target, Int n, Floats x) {
    if (__builtin_expect(n >= LANES, 1)) {
        memcpy(target, &x, sizeof x);
    } else {
        Floats part = x;
        memcpy(target, &part, n * sizeof(float));
    }
}

/* Lane i of the result is lane i ^ distance of x. */
INLINE Floats swap_lanes(Floats x, int distance) {
    Floats swapped;
    UNROLLED for (int i = 0; i < LANES; i++) swapped[i] = x[i ^ distance];
    return swapped;
}

INLINE float sum_of(Floats x) {
    UNROLLED for (int distance = LANES / 2; distance; distance /= 2) x += swap_lanes(x, distance);
    return x[0];
}

INLINE float largest_of(Floats x) {
    UNROLLED for (int distance = LANES / 2; distance; distance /= 2)
        x = larger(x, swap_lanes(x, distance));
    return x[0];
}

/* Adding this rounds a small float, and leaves the integer in its low bits. Unlike a cast, it is
 * defined for NaN. */
#define ROUNDER 12582912.0f

/* 2 to the power of x <= 100, to a relative error of 2e-7. It stops falling at 2^-100, so that
 * products of the result don't become denormal, which is slow. */
INLINE Floats power_of_two(Floats x) {
    x = larger(splat(-100), x);
    Floats rounded = x + ROUNDER, f = x - (rounded - ROUNDER);
    Floats high = 0.0555073375f + f * (0.00967151667f + f * 0.00132647387f);
    Floats power = 1 + f * (0.693146978f + f * (0.24022242f + f * high));
    return power * (Floats)(((Bits)rounded << 23) + (Bits)splat(1));
}

#define LOG2_E 1.44269504f

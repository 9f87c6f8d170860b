// The inner loops, in one variant per kind of CPU. All variants give the same bytes.

#ifndef TARFOLD_KERNELS_H
#define TARFOLD_KERNELS_H

#include <stddef.h>
#include <stdint.h>

enum {
    // A filter's weights are in fixed point, and add up to 1 << WEIGHT_BITS.
    WEIGHT_BITS = 14,
    // `blend_columns` works on this many rows at once, since they share their weights.
    ROW_GROUP = 4,
    // It may read and write this many bytes past the end of each of them.
    ROW_SLACK = 16,
    MOST_CHANNELS = 4,
};

// Resizes one axis.
// Output i is the sum over t < taps of weights[i * taps + t] * input[first[i] + t].
typedef struct {
    size_t outputs;
    size_t taps; // even, and filled up with weights of 0
    uint32_t *first;
    int16_t *weights;
} Filter;

// Rows of pixels, `stride` bytes apart.
typedef struct {
    uint8_t *bytes;
    size_t stride;
} Rows;

typedef struct {
    const char *name;
    // Continues `crc` over the bytes, with the conventions of zlib's crc32().
    uint32_t (*crc32c)(uint32_t crc, const uint8_t *bytes, size_t size);
    // Turns `count` int32 values into int64. Neither side need be aligned.
    void (*widen)(uint8_t *out, const uint8_t *in, size_t count);
    // Sums `count` weighted rows of `size` bytes, which lie `stride` bytes apart, into one.
    void (*blend_rows)(uint8_t *out, const uint8_t *in, size_t stride, size_t size,
                       const int16_t *weights, size_t count);
    // Applies the filter along each of ROW_GROUP rows.
    void (*blend_columns)(Rows out, Rows in, const Filter *filter, size_t channels);
} Kernels;

enum { MOST_VARIANTS = 3 };

// The variant in use.
extern Kernels kernels;

// Lists the variants that this CPU runs, from the portable one to the fastest. Returns how many.
size_t find_variants(Kernels variants[MOST_VARIANTS]);

// The parts of `find_variants`. Each of the last two adds to the `count` variants found so far.
extern const Kernels PORTABLE;
size_t add_x86_variants(Kernels *variants, size_t count);
size_t add_arm_variants(Kernels *variants, size_t count);

#endif

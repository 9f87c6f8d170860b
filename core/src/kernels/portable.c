// The kernels for any CPU, and the definition of what the others must give.

#include "crc.h"
#include "kernels.h"

static const int32_t HALF = 1 << (WEIGHT_BITS - 1);

static void widen(uint8_t *out, const uint8_t *in, size_t count) {
    for (size_t at = 0; at < count; at++) {
        int32_t narrow;
        memcpy(&narrow, in + at * sizeof narrow, sizeof narrow);
        int64_t wide = narrow;
        memcpy(out + at * sizeof wide, &wide, sizeof wide);
    }
}

static void blend_rows(uint8_t *out, const uint8_t *in, size_t stride, size_t size,
                       const int16_t *weights, size_t count) {
    // A strip at a time, in loops that a compiler can vectorise.
    enum { STRIP = 256 };
    for (size_t start = 0; start < size; start += STRIP) {
        size_t width = size - start < STRIP ? size - start : STRIP;
        int32_t sums[STRIP] = {0};
        for (size_t row = 0; row < count; row++) {
            for (size_t at = 0; at < width; at++) {
                sums[at] += weights[row] * in[row * stride + start + at];
            }
        }
        for (size_t at = 0; at < width; at++) {
            out[start + at] = (uint8_t)((sums[at] + HALF) >> WEIGHT_BITS);
        }
    }
}

static void blend_columns(Rows out, Rows in, const Filter *filter, size_t channels) {
    for (size_t row = 0; row < ROW_GROUP; row++) {
        uint8_t *result = out.bytes + row * out.stride;
        for (size_t column = 0; column < filter->outputs; column++) {
            const uint8_t *pixels = in.bytes + row * in.stride + filter->first[column] * channels;
            const int16_t *weights = filter->weights + column * filter->taps;
            for (size_t channel = 0; channel < channels; channel++) {
                int32_t sum = HALF;
                for (size_t tap = 0; tap < filter->taps; tap++) {
                    sum += weights[tap] * pixels[tap * channels + channel];
                }
                *result++ = (uint8_t)(sum >> WEIGHT_BITS);
            }
        }
    }
}

const Kernels PORTABLE = {"portable", crc32c_by_tables, widen, blend_rows, blend_columns};

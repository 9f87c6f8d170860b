#include "resize.h"

#include <math.h>
#include <string.h>

#include "kernels/kernels.h"

// How many inputs reach one output, at most, as an even number.
static size_t count_taps(size_t inputs, size_t outputs, bool nearest) {
    return nearest || inputs <= outputs ? 2 : 2 * ((inputs + outputs - 1) / outputs);
}

// Weighs the inputs by a triangle around output `number`. Returns the first that it reaches.
static size_t weigh_triangle(const Filter *filter, size_t inputs, size_t number, int16_t *weights) {
    double step = (double)inputs / (double)filter->outputs, reach = step > 1 ? step : 1;
    double centre = ((double)number + 0.5) * step - 0.5;
    size_t first = centre - reach < 0 ? 0 : (size_t)(centre - reach) + 1;
    size_t count = inputs - first < filter->taps ? inputs - first : filter->taps;
    double total = 0, sum = 0;
    for (size_t tap = 0; tap < count; tap++) {
        double height = reach - fabs((double)(first + tap) - centre);
        total += height > 0 ? height : 0;
    }
    // Rounding the running sum makes the weights add up exactly, so a flat image stays as it is.
    double unit = (1 << WEIGHT_BITS) / total;
    int given = 0;
    for (size_t tap = 0; tap < count; tap++) {
        double height = reach - fabs((double)(first + tap) - centre);
        sum += height > 0 ? height : 0;
        weights[tap] = (int16_t)((int)(sum * unit + 0.5) - given);
        given += weights[tap];
    }
    return first;
}

// The filter's weights must be zeros.
static void fill_filter(const Filter *filter, size_t inputs, bool flip, bool nearest) {
    for (size_t at = 0; at < filter->outputs; at++) {
        size_t number = flip ? filter->outputs - 1 - at : at;
        int16_t *weights = filter->weights + at * filter->taps;
        if (nearest) {
            filter->first[at] = (uint32_t)((2 * number + 1) * inputs / (2 * filter->outputs));
            weights[0] = 1 << WEIGHT_BITS;
        } else {
            filter->first[at] = (uint32_t)weigh_triangle(filter, inputs, number, weights);
        }
    }
}

// The filters, and room for the rows on their way through them.
typedef struct {
    Filter across, down;
    Rows padded; // some of the input's rows, with the slack that the kernel needs
    Rows narrow; // all of them, at the output's width
} Plan;

// Returns `size` bytes from `*rest`, and moves that on.
static void *carve(uint8_t **rest, size_t size) {
    *rest += size;
    return *rest - size;
}

static bool make_plan(Plan *plan, Image out, Patch in, bool nearest, Room *room) {
    plan->across = (Filter){out.width, count_taps(in.width, out.width, nearest), NULL, NULL};
    plan->down = (Filter){out.height, count_taps(in.height, out.height, nearest), NULL, NULL};
    // Taps of weight 0 may lie past the end of a row.
    plan->padded.stride = (in.width + plan->across.taps) * out.channels + ROW_SLACK;
    plan->narrow.stride = out.width * out.channels + ROW_SLACK;
    size_t across = out.width * plan->across.taps, down = out.height * plan->down.taps;
    size_t zeroed = (out.width + out.height) * sizeof(uint32_t) +
                    (across + down) * sizeof(int16_t) + ROW_GROUP * plan->padded.stride;
    uint8_t *rest = make_room(room, zeroed + (in.height + ROW_GROUP) * plan->narrow.stride);
    if (rest == NULL) {
        return false;
    }
    memset(rest, 0, zeroed);
    plan->across.first = carve(&rest, out.width * sizeof(uint32_t));
    plan->down.first = carve(&rest, out.height * sizeof(uint32_t));
    plan->across.weights = carve(&rest, across * sizeof(int16_t));
    plan->down.weights = carve(&rest, down * sizeof(int16_t));
    plan->padded.bytes = carve(&rest, ROW_GROUP * plan->padded.stride);
    plan->narrow.bytes = rest;
    return true;
}

static void copy_rows(Rows out, const uint8_t *in, size_t stride, size_t size, size_t count) {
    for (size_t row = 0; row < count; row++) {
        memcpy(out.bytes + row * out.stride, in + row * stride, size);
    }
}

static void resize_across(const Plan *plan, Patch in, size_t channels) {
    for (size_t top = 0; top < in.height; top += ROW_GROUP) {
        size_t count = in.height - top < ROW_GROUP ? in.height - top : ROW_GROUP;
        copy_rows(plan->padded, in.bytes + top * in.stride, in.stride, in.width * channels, count);
        Rows narrow = {plan->narrow.bytes + top * plan->narrow.stride, plan->narrow.stride};
        kernels.blend_columns(narrow, plan->padded, &plan->across, channels);
    }
}

static void resize_down(const Plan *plan, Image out) {
    size_t size = out.width * out.channels, stride = plan->narrow.stride;
    for (size_t row = 0; row < out.height; row++) {
        const int16_t *weights = plan->down.weights + row * plan->down.taps;
        size_t count = plan->down.taps;
        while (weights[count - 1] == 0) { // such rows may lie below the image
            count--;
        }
        const uint8_t *rows = plan->narrow.bytes + plan->down.first[row] * stride;
        kernels.blend_rows(out.bytes + row * size, rows, stride, size, weights, count);
    }
}

// Across and then down, rounding in between, as Pillow does. The other order is a little faster,
// but gives one pixel in six another value.
bool resize(Image out, Patch in, bool flip, bool nearest, Room *room) {
    if (in.height == out.height && in.width == out.width && !flip) {
        size_t size = out.width * out.channels;
        copy_rows((Rows){out.bytes, size}, in.bytes, in.stride, size, out.height);
        return true;
    }
    Plan plan;
    if (!make_plan(&plan, out, in, nearest, room)) {
        return false;
    }
    fill_filter(&plan.across, in.width, flip, nearest);
    fill_filter(&plan.down, in.height, false, nearest);
    resize_across(&plan, in, out.channels);
    resize_down(&plan, out);
    return true;
}

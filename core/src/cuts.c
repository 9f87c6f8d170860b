#include "cuts.h"

#include <math.h>

#include "twister.h"

enum { TRIES = 10 };
_Static_assert(1 + 2 * TRIES + 2 <= MOST_DRAWS, "a box takes more numbers than a Twister has");

// Halves go to the even side, as with Python's round().
static int64_t nearest(double value) {
    return (int64_t)nearbyint(fmin(value, 2 * (double)MOST_SIDE));
}

static void take_middle(Cut *cut, double ratio, double fraction) {
    double height = (double)cut->height, width = (double)cut->width;
    cut->rows = nearest(fmax(fmin(height, width / ratio) * fraction, 1));
    cut->columns = nearest(fmax(fmin(width, height * ratio) * fraction, 1));
    cut->top = (cut->height - cut->rows) / 2;
    cut->left = (cut->width - cut->columns) / 2;
}

static void take_at_random(Cut *cut, const Framing *framing, uint64_t seed) {
    double small = framing->least_area, large = framing->most_area;
    double narrow = framing->least_ratio, wide = framing->most_ratio;
    Twister twister;
    seed_twister(&twister, seed);
    cut->flip = draw(&twister) < 0.5 && framing->flips;
    for (int attempt = 0; attempt < TRIES; attempt++) {
        double share = small + (large - small) * draw(&twister);
        double area = (double)(cut->height * cut->width) * share;
        double ratio = narrow * pow(wide / narrow, draw(&twister));
        int64_t rows = nearest(sqrt(area / ratio)), columns = nearest(sqrt(area * ratio));
        if (0 < rows && rows <= cut->height && 0 < columns && columns <= cut->width) {
            cut->top = (int64_t)(draw(&twister) * (double)(cut->height - rows + 1));
            cut->left = (int64_t)(draw(&twister) * (double)(cut->width - columns + 1));
            cut->rows = rows;
            cut->columns = columns;
            return;
        }
    }
    take_middle(cut, fmin(fmax((double)cut->width / (double)cut->height, narrow), wide), 1);
}

// Moves both ends of a side to the nearest pixel of the image at 1 / `scale`.
static void shrink(int64_t *start, int64_t *length, int64_t scale) {
    int64_t stop = (*start + *length + scale / 2) / scale;
    *start = (*start + scale / 2) / scale;
    *length = stop - *start;
}

Cut choose_cut(const Framing *framing, Extent image, uint64_t seed) {
    Cut cut = {image.height, image.width, 1, 0, 0, image.height, image.width, false};
    if (framing->height == 0 || image.height == 0) {
        return cut;
    }
    if (framing->crop == CENTER_CROP) {
        take_middle(&cut, (double)framing->width / (double)framing->height, framing->fraction);
    } else if (framing->crop == RANDOM_CROP) {
        take_at_random(&cut, framing, seed);
    }
    while (cut.scale < image.most_scale && cut.rows >= 2 * cut.scale * framing->height &&
           cut.columns >= 2 * cut.scale * framing->width) {
        cut.scale *= 2;
    }
    if (framing->crop == NO_CROP) {
        cut.rows = scaled(cut.rows, cut.scale);
        cut.columns = scaled(cut.columns, cut.scale);
    } else {
        shrink(&cut.top, &cut.rows, cut.scale);
        shrink(&cut.left, &cut.columns, cut.scale);
    }
    return cut;
}

static bool side_is_inside(int64_t start, int64_t length, int64_t side, int64_t scale) {
    return 0 < side && side <= MOST_SIDE && start >= 0 && length > 0 &&
           start <= scaled(side, scale) - length;
}

bool is_inside(const Cut *cut) {
    return (cut->scale == 1 || cut->scale == 2 || cut->scale == 4 || cut->scale == 8) &&
           side_is_inside(cut->top, cut->rows, cut->height, cut->scale) &&
           side_is_inside(cut->left, cut->columns, cut->width, cut->scale);
}

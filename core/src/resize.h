// Resizing and mirroring 8-bit images of one to four channels.

#ifndef TARFOLD_RESIZE_H
#define TARFOLD_RESIZE_H

#include <stdbool.h>

#include "scratch.h"

// Pixels to read: a box inside a larger image, whose rows lie `stride` bytes apart.
typedef struct {
    const uint8_t *bytes;
    size_t height, width, stride;
} Patch;

// Pixels to write, with no gaps between their rows.
typedef struct {
    uint8_t *bytes;
    size_t height, width, channels;
} Image;

// Bilinear with antialiasing, like Pillow's; or, for masks, by the `nearest` pixel.
// Returns false if there is no memory.
bool resize(Image out, Patch in, bool flip, bool nearest, Room *room);

#endif

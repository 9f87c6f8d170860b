// Decoding a box of a JPEG with libjpeg-turbo.
//
// Only flawless files of the usual kinds are taken. All others are refused without a reason, and
// Python's decoders then read them or say what is wrong.

#ifndef TARFOLD_JPEG_H
#define TARFOLD_JPEG_H

#include "cuts.h"
#include "resize.h"

// Returns zeros for a file that is refused.
Extent measure_jpeg(const uint8_t *bytes, size_t size);

// Decodes the cut's box, and resizes it into `out`. The file must have the size that the cut says.
bool decode_jpeg(const uint8_t *bytes, size_t size, const Cut *cut, Image out, bool nearest,
                 Scratch *scratch);

// Of the library that the core was built with.
extern const char JPEG_VERSION[];

#endif

// TFRecord framing: a length, its checksum, the data, and their checksum.

#ifndef TARFOLD_FRAMES_H
#define TARFOLD_FRAMES_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    int64_t start, size, crc; // of a record's data
} Frame;

// Lists up to `most` records from `at` on. It stops at the first that is not whole and intact.
size_t find_frames(const uint8_t *bytes, size_t size, size_t at, Frame *frames, size_t most);

#endif

// Working memory that a thread keeps from one task to the next, to spare it page faults.

#ifndef TARFOLD_SCRATCH_H
#define TARFOLD_SCRATCH_H

#include <stdint.h>
#include <stdlib.h>

typedef struct {
    uint8_t *bytes;
    size_t capacity;
} Room;

typedef struct {
    Room file;   // bytes as they were read
    Room pixels; // a decoded image
    Room resize; // filters, and rows on their way through them
} Scratch;

// Returns at least `size` bytes, of any content, or NULL if there is no memory.
static inline uint8_t *make_room(Room *room, size_t size) {
    if (room->bytes == NULL || size > room->capacity) {
        free(room->bytes);
        room->bytes = malloc(size > 0 ? size : 1);
        room->capacity = size;
    }
    return room->bytes;
}

static inline void free_scratch(Scratch *scratch) {
    free(scratch->file.bytes);
    free(scratch->pixels.bytes);
    free(scratch->resize.bytes);
}

#endif

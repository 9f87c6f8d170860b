#include "columns.h"

#include <stdlib.h>
#include <string.h>

#include "hashing.h"

enum { FIRST_SLOTS = 32 };

uint8_t *reserve(Vector *vector, size_t size) {
    if (vector->bytes == NULL || size > vector->capacity - vector->size) {
        size_t capacity = 2 * vector->size + size + 64;
        uint8_t *bytes = realloc(vector->bytes, capacity);
        if (bytes == NULL) {
            return NULL;
        }
        vector->bytes = bytes;
        vector->capacity = capacity;
    }
    return vector->bytes + vector->size;
}

bool push(Vector *vector, int64_t number) {
    uint8_t *room = reserve(vector, sizeof number);
    if (room != NULL) {
        memcpy(room, &number, sizeof number);
        vector->size += sizeof number;
    }
    return room != NULL;
}

static bool is_named(const Feature *feature, Span name, bool is_list) {
    return feature->is_list == is_list &&
           feature->name.end - feature->name.at == name.end - name.at &&
           memcmp(feature->name.at, name.at, (size_t)(name.end - name.at)) == 0;
}

// Returns the feature's slot, or the empty one where it belongs.
static uint32_t *find_slot(const Columns *columns, Span name, bool is_list) {
    uint64_t hash = is_list;
    for (const uint8_t *at = name.at; at < name.end; at++) {
        hash = (hash ^ *at) * 0x100000001B3u;
    }
    for (hash = scramble(0, hash);; hash++) {
        uint32_t *slot = &columns->slots[hash & (columns->slot_count - 1)];
        if (*slot == 0 || is_named(&columns->features[*slot - 1], name, is_list)) {
            return slot;
        }
    }
}

// Keeps at least half of the slots empty.
static bool grow(Columns *columns) {
    size_t slot_count = columns->slot_count > 0 ? 2 * columns->slot_count : FIRST_SLOTS;
    Feature *features = realloc(columns->features, slot_count / 2 * sizeof *features);
    if (features == NULL) {
        return false;
    }
    columns->features = features;
    free(columns->slots);
    columns->slots = calloc(slot_count, sizeof *columns->slots);
    columns->slot_count = slot_count;
    for (uint32_t at = 0; at < columns->count && columns->slots != NULL; at++) {
        *find_slot(columns, features[at].name, features[at].is_list) = at + 1;
    }
    return columns->slots != NULL;
}

Feature *find_feature(Columns *columns, Span name, bool is_list) {
    if (2 * columns->count == columns->slot_count && !grow(columns)) {
        return NULL;
    }
    uint32_t *slot = find_slot(columns, name, is_list);
    if (*slot == 0) {
        columns->features[columns->count++] =
            (Feature){.name = name, .is_list = is_list, .last_record = -1};
        *slot = (uint32_t)columns->count;
    }
    return &columns->features[*slot - 1];
}

void free_columns(Columns *columns) {
    for (size_t at = 0; at < columns->count; at++) {
        for (Kind kind = UNTYPED; kind < KINDS; kind++) {
            Column *column = &columns->features[at].columns[kind];
            free(column->records.bytes);
            free(column->counts.bytes);
            free(column->items.bytes);
            free(column->steps.bytes);
            free(column->lengths.bytes);
        }
    }
    free(columns->features);
    free(columns->slots);
}

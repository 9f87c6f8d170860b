// The columns that records are parsed into, found by their features' names.

#ifndef TARFOLD_COLUMNS_H
#define TARFOLD_COLUMNS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const uint8_t *at, *end;
} Span;

typedef struct {
    uint8_t *bytes;
    size_t size, capacity;
} Vector;

// A feature's field numbers.
typedef enum { UNTYPED, BYTES, FLOATS, INTEGERS, KINDS } Kind;

// As `shards.records.columns.Column`. All are int64, except for the items of FLOATS. Those of BYTES
// are pairs of a start and a size.
typedef struct {
    Vector records, counts, items, steps, lengths;
} Column;

typedef struct {
    Span name;
    bool is_list;
    int64_t last_record;
    Column columns[KINDS];
} Feature;

typedef struct {
    Feature *features; // in the order in which they first came
    size_t count;
    uint32_t *slots; // a hash table of the features' numbers, from 1
    size_t slot_count;
} Columns;

// Returns room for `size` more bytes, which are not yet counted, or NULL if there is no memory.
uint8_t *reserve(Vector *vector, size_t size);
bool push(Vector *vector, int64_t number);

// Adds the feature if it is new. The result lasts until the next call, and is NULL without memory.
Feature *find_feature(Columns *columns, Span name, bool is_list);
void free_columns(Columns *columns);

#endif

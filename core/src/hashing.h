// The integer hash of shards/hashing.py. Orders and crops depend on every bit of it.

#ifndef TARFOLD_HASHING_H
#define TARFOLD_HASHING_H

#include <stdint.h>

static const uint64_t GOLDEN = 0x9E3779B97F4A7C15;

// The finaliser of SplitMix64.
static inline uint64_t mix(uint64_t word) {
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9;
    word = (word ^ word >> 27) * 0x94D049BB133111EB;
    return word ^ word >> 31;
}

// If `key` is derive(a, b) in Python, this is derive(a, b, number).
static inline uint64_t derive(uint64_t key, uint64_t number) {
    return mix((key ^ number) + GOLDEN);
}

static inline uint64_t scramble(uint64_t key, uint64_t number) {
    return mix(number * GOLDEN + key);
}

#endif

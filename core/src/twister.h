// The first numbers of Python's `random.Random(seed).random`: a Mersenne Twister, MT19937.

#ifndef TARFOLD_TWISTER_H
#define TARFOLD_TWISTER_H

#include <stddef.h>
#include <stdint.h>

enum { TWISTER_WORDS = 624, TWISTER_REACH = 397 };

// Later numbers would depend on words that were renewed, which this one never stores.
enum { MOST_DRAWS = (TWISTER_WORDS - TWISTER_REACH) / 2 };

typedef struct {
    uint32_t words[TWISTER_WORDS];
    size_t next;
} Twister;

void seed_twister(Twister *twister, uint64_t seed);

// A fraction from 0 up to 1.
double draw(Twister *twister);

#endif

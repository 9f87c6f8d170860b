#include "twister.h"

static uint32_t spread(uint32_t word, uint32_t factor) {
    return (word ^ word >> 30) * factor;
}

// Seeding goes round and round words 1 to 623, and word 0 repeats the last.
static size_t step_on(uint32_t *words, size_t at) {
    if (at + 1 < TWISTER_WORDS) {
        return at + 1;
    }
    words[0] = words[at];
    return 1;
}

// Matsumoto and Nishimura's seeding by an array, which Python gives the seed's one or two words.
void seed_twister(Twister *twister, uint64_t seed) {
    uint32_t *words = twister->words;
    words[0] = 19650218;
    for (uint32_t at = 1; at < TWISTER_WORDS; at++) {
        words[at] = spread(words[at - 1], 1812433253) + at;
    }
    uint32_t low = (uint32_t)seed, high = (uint32_t)(seed >> 32);
    uint32_t added[2] = {low, high == 0 ? low : high + 1};
    size_t at = 1;
    for (size_t turn = 0; turn < TWISTER_WORDS; turn++, at = step_on(words, at)) {
        words[at] = (words[at] ^ spread(words[at - 1], 1664525)) + added[turn % 2];
    }
    for (size_t turn = 1; turn < TWISTER_WORDS; turn++, at = step_on(words, at)) {
        words[at] = (words[at] ^ spread(words[at - 1], 1566083941)) - (uint32_t)at;
    }
    words[0] = 0x80000000;
    twister->next = 0;
}

static uint32_t next_word(Twister *twister) {
    const uint32_t *words = twister->words + twister->next++;
    uint32_t joined = (words[0] & 0x80000000) | (words[1] & 0x7FFFFFFF);
    uint32_t word = words[TWISTER_REACH] ^ joined >> 1 ^ (joined & 1 ? 0x9908B0DF : 0);
    word ^= word >> 11;
    word ^= word << 7 & 0x9D2C5680;
    word ^= word << 15 & 0xEFC60000;
    return word ^ word >> 18;
}

double draw(Twister *twister) {
    uint64_t upper_27_bits = next_word(twister) >> 5;
    uint64_t lower_26_bits = next_word(twister) >> 6;
    return (double)(upper_27_bits << 26 | lower_26_bits) * 0x1p-53;
}

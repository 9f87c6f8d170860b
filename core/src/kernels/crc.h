// CRC32C, by tables or around a CPU's instruction.

#ifndef TARFOLD_CRC_H
#define TARFOLD_CRC_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { CRC_STREAM = 256 };

// Call this before any other. Later calls do nothing.
void make_crc_tables(void);

uint32_t crc32c_by_tables(uint32_t crc, const uint8_t *bytes, size_t size);

// For each byte of a CRC's state: what CRC_STREAM zeros turn it into.
extern uint32_t crc_skip_table[4][256];

static inline uint32_t skip_stream(uint32_t state) {
    return crc_skip_table[0][state & 255] ^ crc_skip_table[1][state >> 8 & 255] ^
           crc_skip_table[2][state >> 16 & 255] ^ crc_skip_table[3][state >> 24];
}

static inline uint64_t load_word(const uint8_t *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

// The instruction takes three cycles, but one can start in every cycle. So this checks three
// neighbouring streams at once, each from a state of 0, and joins them, since a CRC is linear.
__attribute__((always_inline)) static inline uint32_t
crc32c_by_instruction(uint32_t crc, const uint8_t *bytes, size_t size,
                      uint64_t (*add_word)(uint64_t, uint64_t),
                      uint32_t (*add_byte)(uint32_t, uint8_t)) {
    uint32_t state = ~crc;
    for (; size >= 3 * CRC_STREAM; bytes += 3 * CRC_STREAM, size -= 3 * CRC_STREAM) {
        uint64_t first = 0, second = 0, third = 0;
#pragma GCC unroll 8
        for (size_t at = 0; at < CRC_STREAM; at += 8) {
            first = add_word(first, load_word(bytes + at));
            second = add_word(second, load_word(bytes + at + CRC_STREAM));
            third = add_word(third, load_word(bytes + at + 2 * CRC_STREAM));
        }
        state = skip_stream(state) ^ (uint32_t)first;
        state = skip_stream(state) ^ (uint32_t)second;
        state = skip_stream(state) ^ (uint32_t)third;
    }
    for (; size >= 8; bytes += 8, size -= 8) {
        state = (uint32_t)add_word(state, load_word(bytes));
    }
    for (; size > 0; bytes++, size--) {
        state = add_byte(state, *bytes);
    }
    return ~state;
}

#endif

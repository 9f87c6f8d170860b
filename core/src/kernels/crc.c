#include "crc.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the core reads little-endian words"
#endif

// Castagnoli's, with its bits reversed.
static const uint32_t POLYNOMIAL = 0x82F63B78;

// byte_table[n][b] is the state that byte b and then n zeros leave ("slicing by 8").
static uint32_t byte_table[8][256];
uint32_t crc_skip_table[4][256];

static uint32_t add_byte(uint32_t state, uint8_t byte) {
    return state >> 8 ^ byte_table[0][(state ^ byte) & 255];
}

static uint32_t add_zeros(uint32_t state, size_t count) {
    for (; count > 0; count--) {
        state = add_byte(state, 0);
    }
    return state;
}

void make_crc_tables(void) {
    if (byte_table[0][1] != 0) {
        return;
    }
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t state = byte;
        for (int bit = 0; bit < 8; bit++) {
            state = state >> 1 ^ (state & 1 ? POLYNOMIAL : 0);
        }
        byte_table[0][byte] = state;
    }
    for (uint32_t byte = 0; byte < 256; byte++) {
        for (size_t zeros = 1; zeros < 8; zeros++) {
            byte_table[zeros][byte] = add_zeros(byte_table[0][byte], zeros);
        }
        for (size_t place = 0; place < 4; place++) {
            crc_skip_table[place][byte] = add_zeros(byte << 8 * place, CRC_STREAM);
        }
    }
}

uint32_t crc32c_by_tables(uint32_t crc, const uint8_t *bytes, size_t size) {
    uint32_t state = ~crc;
    for (; size >= 8; bytes += 8, size -= 8) {
        uint64_t word = load_word(bytes) ^ state;
        state = 0;
        for (size_t place = 0; place < 8; place++) {
            state ^= byte_table[7 - place][word >> 8 * place & 255];
        }
    }
    for (; size > 0; bytes++, size--) {
        state = add_byte(state, *bytes);
    }
    return ~state;
}

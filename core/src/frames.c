#include "frames.h"

#include <string.h>

#include "kernels/kernels.h"

enum { LENGTH_BYTES = 8, HEADER_BYTES = 12, FOOTER_BYTES = 4 };

static uint32_t masked(uint32_t crc) {
    return (crc >> 15 | crc << 17) + 0xA282EAD8u;
}

static uint32_t stored_crc(const uint8_t *bytes) {
    uint32_t crc;
    memcpy(&crc, bytes, sizeof crc);
    return crc;
}

size_t find_frames(const uint8_t *bytes, size_t size, size_t at, Frame *frames, size_t most) {
    size_t count = 0;
    while (count < most && size - at >= HEADER_BYTES + FOOTER_BYTES) {
        const uint8_t *header = bytes + at, *data = header + HEADER_BYTES;
        uint64_t length;
        memcpy(&length, header, sizeof length);
        if (length > size - at - HEADER_BYTES - FOOTER_BYTES ||
            stored_crc(header + LENGTH_BYTES) != masked(kernels.crc32c(0, header, LENGTH_BYTES))) {
            break;
        }
        uint32_t crc = kernels.crc32c(0, data, length);
        if (stored_crc(data + length) != masked(crc)) {
            break;
        }
        frames[count++] = (Frame){data - bytes, (int64_t)length, crc};
        at += HEADER_BYTES + length + FOOTER_BYTES;
    }
    return count;
}

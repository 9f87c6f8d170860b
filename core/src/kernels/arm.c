// The kernels for 64-bit Arm on Linux: NEON, which all such CPUs have, and the CRC instruction.

#include "crc.h"
#include "kernels.h"

#if defined(__aarch64__) && defined(__linux__)

#include <arm_neon.h>
#include <sys/auxv.h>

// In assembly, since compilers disagree on how one function may use an optional instruction.
static inline uint64_t add_word(uint64_t state, uint64_t word) {
    __asm__(".arch_extension crc\n\tcrc32cx %w0, %w0, %x1" : "+r"(state) : "r"(word));
    return state;
}

static inline uint32_t add_byte(uint32_t state, uint8_t byte) {
    __asm__(".arch_extension crc\n\tcrc32cb %w0, %w0, %w1" : "+r"(state) : "r"(byte));
    return state;
}

static uint32_t crc32c(uint32_t crc, const uint8_t *bytes, size_t size) {
    return crc32c_by_instruction(crc, bytes, size, add_word, add_byte);
}

static void widen(uint8_t *out, const uint8_t *in, size_t count) {
    for (; count >= 4; count -= 4, in += 16, out += 32) {
        int32x4_t narrow = vreinterpretq_s32_u8(vld1q_u8(in));
        vst1q_u8(out, vreinterpretq_u8_s64(vmovl_s32(vget_low_s32(narrow))));
        vst1q_u8(out + 16, vreinterpretq_u8_s64(vmovl_high_s32(narrow)));
    }
    PORTABLE.widen(out, in, count);
}

static inline uint8x8_t to_bytes(uint32x4_t first, uint32x4_t second) {
    return vmovn_u16(
        vcombine_u16(vrshrn_n_u32(first, WEIGHT_BITS), vrshrn_n_u32(second, WEIGHT_BITS)));
}

static void blend_rows(uint8_t *out, const uint8_t *in, size_t stride, size_t size,
                       const int16_t *weights, size_t count) {
    if (size < 16) {
        PORTABLE.blend_rows(out, in, stride, size, weights, count);
        return;
    }
    const uint32x4_t zero = vdupq_n_u32(0);
    for (size_t start = 0; start < size; start += 16) {
        size_t at = start + 16 <= size ? start : size - 16; // the last vector overlaps
        uint32x4_t sums[4] = {zero, zero, zero, zero};
        for (size_t row = 0; row < count; row++) {
            uint8x16_t bytes = vld1q_u8(in + row * stride + at);
            uint16x8_t left = vmovl_u8(vget_low_u8(bytes)), right = vmovl_high_u8(bytes);
            uint16_t weight = (uint16_t)weights[row];
            sums[0] = vmlal_n_u16(sums[0], vget_low_u16(left), weight);
            sums[1] = vmlal_high_n_u16(sums[1], left, weight);
            sums[2] = vmlal_n_u16(sums[2], vget_low_u16(right), weight);
            sums[3] = vmlal_high_n_u16(sums[3], right, weight);
        }
        vst1q_u8(out + at, vcombine_u8(to_bytes(sums[0], sums[1]), to_bytes(sums[2], sums[3])));
    }
}

static void blend_columns(Rows out, Rows in, const Filter *filter, size_t channels) {
    const uint32x4_t zero = vdupq_n_u32(0);
    const Filter own = *filter; // or each store would make the compiler read it again
    for (size_t column = 0; column < own.outputs; column++) {
        const uint8_t *bytes = in.bytes + own.first[column] * channels;
        const int16_t *weights = own.weights + column * own.taps;
        // A lane per channel. Those that are too many hold parts of the next pixel.
        uint32x4_t sums[ROW_GROUP] = {zero, zero, zero, zero};
        for (size_t tap = 0; tap < own.taps; tap++, bytes += channels) {
            for (size_t row = 0; row < ROW_GROUP; row++) {
                uint16x4_t pixel = vget_low_u16(vmovl_u8(vld1_u8(bytes + row * in.stride)));
                sums[row] = vmlal_n_u16(sums[row], pixel, (uint16_t)weights[tap]);
            }
        }
        for (size_t row = 0; row < ROW_GROUP; row++) {
            vst1_u8(out.bytes + row * out.stride + column * channels, to_bytes(sums[row], zero));
        }
    }
}

size_t add_arm_variants(Kernels *variants, size_t count) {
    variants[count++] = (Kernels){"NEON", PORTABLE.crc32c, widen, blend_rows, blend_columns};
    if (getauxval(AT_HWCAP) & HWCAP_CRC32) {
        variants[count++] = (Kernels){"NEON and CRC", crc32c, widen, blend_rows, blend_columns};
    }
    return count;
}

#else

size_t add_arm_variants(Kernels *variants __attribute__((unused)), size_t count) {
    return count;
}

#endif

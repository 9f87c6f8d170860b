#include "kernels.h"

#include "crc.h"

Kernels kernels;

size_t find_variants(Kernels variants[MOST_VARIANTS]) {
    make_crc_tables();
    variants[0] = PORTABLE;
    return add_arm_variants(variants, add_x86_variants(variants, 1));
}

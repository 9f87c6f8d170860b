// The end of a recipe: floats, and erasing. `loader/augment/floats.py` does the same with torch.

#ifndef TARFOLD_FLOATS_H
#define TARFOLD_FLOATS_H

#include "tables.h"

// Call once, before `erase_floats`.
void make_noise_tables(void);

// Applies the table, and then multiplies each channel by the op's gain and adds its value.
void to_floats(float *out, Image in, const Table *table, const Op *op);

// Fills the box with the op's values, plus normal noise times its gains. `out` is like `shape`.
void erase_floats(float *out, Image shape, Box box, const Op *op);

#endif

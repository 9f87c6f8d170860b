// Packing sequences into rows of one length. loader/order/packing.py explains it.

#ifndef TARFOLD_PACKING_H
#define TARFOLD_PACKING_H

#include <stddef.h>
#include <stdint.h>

// Sets rows[i] to the row of sequence i. No length may be above `room`.
void pack_rows(const uint64_t *lengths, size_t count, uint64_t room, int64_t *rows);

#endif

// Copying members into one array, each checked and widened while it is in the CPU's cache.

#ifndef TARFOLD_GATHER_H
#define TARFOLD_GATHER_H

#include "members.h"
#include "workers.h"

typedef struct {
    Members members;
    uint8_t *out;
    // Member i fills bytes edges[i] to edges[i + 1] of `out`, with zeros after its own. Without
    // edges, each has `stride` bytes: from starts[i] on, or without starts one after the other.
    const int64_t *edges, *starts;
    size_t stride;
    bool widens; // from int32 to int64
    // Set for each member that was read, passed its check, and fitted.
    bool *is_done;
} Gather;

// Returns false if the workers were stopped.
bool gather(const Gather *job, Workers *workers);

#endif

// Merging members that lie near each other into runs, each of which is one read.

#ifndef TARFOLD_RUNS_H
#define TARFOLD_RUNS_H

#include "members.h"

typedef struct {
    uint32_t source;
    int64_t start, stop;
    size_t first, end; // its members are order[first] to order[end - 1]
} Run;

typedef struct {
    size_t *order; // the members' numbers, by source and start, and then a 0
    Run *runs;
    size_t count;
} Runs;

// A run bridges gaps of up to `gap` bytes, and grows to at most `most` unless it is one member.
// Returns false if there is no memory. Either way, `free_runs` must follow.
bool find_runs(const Members *members, int64_t gap, int64_t most, Runs *found);
void free_runs(Runs *runs);

// Has the system fetch the runs from their disks, side by side, and waits until it has.
// Whatever goes wrong is left for the real read to find.
void read_ahead(const Members *members, const Runs *runs);

#endif

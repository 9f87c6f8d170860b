#include "gather.h"

#include <string.h>

#include "kernels/kernels.h"
#include "runs.h"

enum {
    // Copying a gap of this size costs about as much as another system call.
    GAP_BYTES = 4096,
    // A run must still be in the second-level cache when it is checked.
    RUN_BYTES = 192 * 1024,
    // Less work is not worth waking a thread for.
    LEAST_SHARE_BYTES = 512 * 1024,
    SHARES_PER_WORKER = 4,
};

typedef struct {
    const Gather *job;
    Runs runs;
    size_t count;
} Shares;

static bool place_member(const Gather *job, size_t number, const uint8_t *bytes) {
    const Member *member = &job->members.table[number];
    const int64_t *starts = job->edges ? job->edges : job->starts;
    size_t start = starts ? (size_t)starts[number] : number * job->stride;
    size_t room = job->edges ? (size_t)job->edges[number + 1] - start : job->stride;
    size_t size = job->widens ? (size_t)member->size * 2 : member->size;
    const uint8_t *values = check_member(member, bytes);
    if (values == NULL || size > room || (job->widens && member->size % 4 != 0)) {
        return false;
    }
    if (job->widens) {
        kernels.widen(job->out + start, values, member->size / 4);
    } else {
        memcpy(job->out + start, values, size);
    }
    memset(job->out + start + size, 0, room - size);
    return true;
}

static void gather_share(const void *context, size_t share, Scratch *scratch) {
    const Shares *shares = context;
    const Gather *job = shares->job;
    const Runs *runs = &shares->runs;
    const Run *end = runs->runs + runs->count * (share + 1) / shares->count;
    Reader reader = make_reader(&job->members, &scratch->file);
    for (const Run *run = runs->runs + runs->count * share / shares->count; run < end; run++) {
        const uint8_t *bytes = read_span(&reader, run->source, run->start, run->stop);
        for (size_t at = run->first; at < run->end && bytes != NULL; at++) {
            size_t number = runs->order[at], next = runs->order[at + 1];
            __builtin_prefetch(&job->members.table[next]); // the table is in the batch's order
            int64_t offset = job->members.table[number].start - run->start;
            job->is_done[number] = place_member(job, number, bytes + offset);
        }
    }
    close_reader(&reader);
}

static size_t count_shares(const Runs *runs, const Workers *workers) {
    size_t bytes = 0;
    for (size_t at = 0; at < runs->count; at++) {
        bytes += (size_t)(runs->runs[at].stop - runs->runs[at].start);
    }
    size_t worthwhile = 1 + bytes / LEAST_SHARE_BYTES;
    size_t most = SHARES_PER_WORKER * count_workers(workers);
    return worthwhile < most ? worthwhile : most;
}

bool gather(const Gather *job, Workers *workers) {
    Shares shares = {.job = job};
    if (find_runs(&job->members, GAP_BYTES, RUN_BYTES, &shares.runs)) {
        shares.count = count_shares(&shares.runs, workers);
    }
    bool has_run = run_tasks(workers, gather_share, &shares, shares.count);
    free_runs(&shares.runs);
    return has_run;
}

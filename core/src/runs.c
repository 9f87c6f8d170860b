#define _GNU_SOURCE // for preadv2()

#include "runs.h"

#include <fcntl.h>
#include <sys/uio.h>

enum {
    DIGIT_BITS = 11,
    DIGITS = 1 << DIGIT_BITS,
    // Linux cuts a longer piece of advice down to the disk's read-ahead, which is 128 kB or more.
    ADVICE_BYTES = 128 * 1024,
};

static size_t digit_of(const Member *member, bool of_source, int shift) {
    uint64_t key = of_source ? member->source : (uint64_t)member->start;
    return key >> shift & (DIGITS - 1);
}

// One pass of a radix sort, which keeps the order of equal digits.
static void sort_by_digit(const Members *members, bool of_source, int shift, size_t **order,
                          size_t **spare) {
    size_t places[DIGITS + 1] = {0};
    for (size_t at = 0; at < members->count; at++) {
        places[digit_of(&members->table[at], of_source, shift) + 1]++;
    }
    for (size_t digit = 0; digit < DIGITS; digit++) {
        places[digit + 1] += places[digit];
    }
    size_t *before = *order, *after = *spare;
    for (size_t at = 0; at < members->count; at++) {
        after[places[digit_of(&members->table[before[at]], of_source, shift)]++] = before[at];
    }
    *order = after;
    *spare = before;
}

// Returns the members' numbers by source and start, or NULL. qsort() would take about as long as
// reading and checking a small member.
static size_t *sort_members(const Members *members) {
    size_t *order = calloc(members->count + 1, sizeof *order);
    size_t *spare = calloc(members->count + 1, sizeof *spare);
    if (order == NULL || spare == NULL) {
        free(order);
        free(spare);
        return NULL;
    }
    uint64_t start_bits = 0, source_bits = 0;
    for (size_t at = 0; at < members->count; at++) {
        order[at] = at;
        start_bits |= (uint64_t)members->table[at].start;
        source_bits |= members->table[at].source;
    }
    // In a tar, all starts are multiples of 512.
    int shift = start_bits == 0 ? 0 : __builtin_ctzll(start_bits);
    for (; shift < 64 && start_bits >> shift != 0; shift += DIGIT_BITS) {
        sort_by_digit(members, false, shift, &order, &spare);
    }
    for (shift = 0; source_bits >> shift != 0; shift += DIGIT_BITS) {
        sort_by_digit(members, true, shift, &order, &spare);
    }
    free(spare);
    return order;
}

bool find_runs(const Members *members, int64_t gap, int64_t most, Runs *found) {
    *found = (Runs){sort_members(members), malloc((members->count + 1) * sizeof(Run)), 0};
    if (found->order == NULL || found->runs == NULL) {
        return false;
    }
    Run *run = NULL;
    for (size_t at = 0; at < members->count; at++) {
        const Member *member = &members->table[found->order[at]];
        int64_t stop = member->start + member->length;
        if (run == NULL || member->source != run->source || member->start - run->stop > gap ||
            (stop > run->stop && stop - run->start > most)) {
            run = &found->runs[found->count++];
            *run = (Run){member->source, member->start, stop, at, at};
        }
        run->stop = stop > run->stop ? stop : run->stop;
        run->end++;
    }
    return true;
}

void free_runs(Runs *runs) {
    free(runs->order);
    free(runs->runs);
}

// Going through the advice for cached bytes would cost a fifth of reading them.
static bool seems_cached(int descriptor, const Run *run) {
#ifdef RWF_NOWAIT
    uint8_t byte;
    int64_t middle = run->start + (run->stop - run->start) / 2;
    return preadv2(descriptor, &(struct iovec){&byte, 1}, 1, middle, RWF_NOWAIT) == 1;
#else
    return false;
#endif
}

static void advise(int descriptor, const Run *run) {
#ifdef POSIX_FADV_WILLNEED
    for (int64_t at = run->start; at < run->stop; at += ADVICE_BYTES) {
        int64_t size = run->stop - at < ADVICE_BYTES ? run->stop - at : ADVICE_BYTES;
        posix_fadvise(descriptor, at, size, POSIX_FADV_WILLNEED);
    }
#endif
}

void read_ahead(const Members *members, const Runs *runs) {
    Room room = {0};
    Reader reader = make_reader(members, &room);
    const Run *end = runs->runs + runs->count;
    bool has_asked = false;
    for (const Run *run = runs->runs; run < end; run++) {
        int descriptor = open_source(&reader, run->source);
        if (descriptor >= 0 && !seems_cached(descriptor, run)) {
            advise(descriptor, run);
            has_asked = true;
        }
    }
    // A run's last byte arrives about last.
    for (const Run *run = runs->runs; run < end && has_asked; run++) {
        read_span(&reader, run->source, run->stop > 0 ? run->stop - 1 : 0, run->stop);
    }
    close_reader(&reader);
    free(room.bytes);
}

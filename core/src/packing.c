#include "packing.h"

enum { OPEN_ROWS = 16 };

void pack_rows(const uint64_t *lengths, size_t count, uint64_t room, int64_t *rows) {
    uint64_t space[OPEN_ROWS] = {0};
    int64_t numbers[OPEN_ROWS] = {0}, begun = 0;
    for (size_t at = 0; at < count; at++) {
        size_t tightest = OPEN_ROWS, fullest = 0;
        for (size_t open = 0; open < OPEN_ROWS; open++) {
            if (space[open] >= lengths[at] &&
                (tightest == OPEN_ROWS || space[open] < space[tightest])) {
                tightest = open;
            }
            if (space[open] < space[fullest]) {
                fullest = open;
            }
        }
        if (tightest == OPEN_ROWS) {
            tightest = fullest;
            space[tightest] = room;
            numbers[tightest] = begun++;
        }
        space[tightest] -= lengths[at];
        rows[at] = numbers[tightest];
    }
}

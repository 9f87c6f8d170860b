#include "examples.h"

#include <string.h>

// The tags of fields 1 and 2 that have a length, and of a field 1 that is a lone number.
enum { FIRST = 0x0A, SECOND = 0x12, LONE_INTEGER = 0x08, LONE_FLOAT = 0x0D };
enum { FLOAT_BYTES = 4, LONGEST_VARINT = 10, LONGEST_LENGTH = 5, BLOCK_BYTES = 32 };
// These are below the limits, which the Python version holds.
enum { MOST_PIECES = 1000000, MOST_LIST_BYTES = 200000000, MOST_FEATURES = 50000 };

typedef struct {
    Columns *columns;
    const uint8_t *base;
    int64_t record;
    size_t pieces;
} Parser;

static bool is_empty(Span span) {
    return span.at == span.end;
}

static size_t size_of(Span span) {
    return (size_t)(span.end - span.at);
}

static inline bool take_varint(Span *span, unsigned longest, uint64_t *number) {
    *number = 0;
    for (unsigned count = 0; count < longest && !is_empty(*span); count++) {
        uint8_t byte = *span->at++;
        *number |= (uint64_t)(byte & 0x7F) << 7 * count;
        if (byte < 0x80) {
            return true;
        }
    }
    return false;
}

// Takes a field that has this tag and a length.
static bool take_field(Span *span, unsigned tag, Span *body) {
    uint64_t size;
    if (is_empty(*span) || *span->at++ != tag || !take_varint(span, LONGEST_LENGTH, &size) ||
        size > size_of(*span)) {
        return false;
    }
    *body = (Span){span->at, span->at + size};
    span->at = body->end;
    return true;
}

// Takes a field of packed numbers, or of one alone.
static bool take_numbers(Span *list, Kind kind, Span *numbers) {
    if (*list->at != (kind == FLOATS ? LONE_FLOAT : LONE_INTEGER)) {
        return take_field(list, FIRST, numbers);
    }
    numbers->at = ++list->at;
    uint64_t ignored;
    if (kind == FLOATS ? size_of(*list) < FLOAT_BYTES
                       : !take_varint(list, LONGEST_VARINT, &ignored)) {
        return false;
    }
    numbers->end = list->at += kind == FLOATS ? FLOAT_BYTES : 0;
    return true;
}

static bool add_floats(Vector *items, Span numbers) {
    uint8_t *room = reserve(items, size_of(numbers));
    if (room == NULL || size_of(numbers) % FLOAT_BYTES != 0) {
        return false;
    }
    memcpy(room, numbers.at, size_of(numbers));
    items->size += size_of(numbers);
    return true;
}

// Returns a bit for each of BLOCK_BYTES bytes that ends a varint.
static uint64_t find_ends(const uint8_t *bytes) {
    uint64_t ends = 0;
    for (unsigned at = 0; at < BLOCK_BYTES; at += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, bytes + at, sizeof word);
        ends |= (~word & 0x8080808080808080u) * 0x0002040810204081u >> 56 << at;
    }
    return ends;
}

// Decodes varints of up to four bytes, and stops at a longer one or near the end. A branch on each
// one's length would be mispredicted half of the time in a list of tokens.
static uint64_t *take_short_varints(Span *numbers, uint64_t *next) {
    const uint8_t *start = numbers->at;
    while (numbers->end - start >= BLOCK_BYTES + (ptrdiff_t)sizeof(uint32_t)) {
        const uint8_t *block = start;
        uint64_t ends = find_ends(block), goes_on = (uint32_t)~ends;
        if (goes_on & goes_on >> 1 & goes_on >> 2 & goes_on >> 3) {
            break;
        }
        for (; ends != 0; ends &= ends - 1) {
            uint32_t word;
            memcpy(&word, start, sizeof word);
            uint32_t last = ~word & 0x80808080u;
            word &= (last ^ (last - 1)) & 0x7F7F7F7Fu;
            word = (word & 0x007F007Fu) | (word & 0x7F007F00u) >> 1;
            *next++ = (word & 0x3FFFu) | (word & 0x3FFF0000u) >> 2;
            start = block + __builtin_ctzll(ends) + 1;
        }
    }
    numbers->at = start;
    return next;
}

static bool add_integers(Vector *items, Span numbers) {
    uint64_t *first = (uint64_t *)reserve(items, size_of(numbers) * sizeof *first);
    if (first == NULL) {
        return false;
    }
    uint64_t *next = take_short_varints(&numbers, first);
    while (!is_empty(numbers)) {
        uint64_t number;
        if (!take_varint(&numbers, LONGEST_VARINT, &number)) {
            return false;
        }
        *next++ = number;
    }
    items->size += (size_t)(next - first) * sizeof *first;
    return true;
}

static bool add_field(Parser *parser, Vector *items, Kind kind, Span *list) {
    Span body;
    if (kind == BYTES) {
        return ++parser->pieces <= MOST_PIECES && take_field(list, FIRST, &body) &&
               push(items, body.at - parser->base) && push(items, body.end - body.at);
    }
    return take_numbers(list, kind, &body) &&
           (kind == FLOATS ? add_floats(items, body) : add_integers(items, body));
}

static int64_t count_items(const Column *column, Kind kind) {
    static const size_t ITEM_BYTES[KINDS] = {1, 2 * sizeof(int64_t), FLOAT_BYTES, sizeof(int64_t)};
    return (int64_t)(column->items.size / ITEM_BYTES[kind]);
}

// Returns KINDS for what is no feature.
static Kind kind_of(Span feature) {
    if (is_empty(feature)) {
        return UNTYPED;
    }
    return *feature.at >> 3 > UNTYPED && *feature.at >> 3 < KINDS ? *feature.at >> 3 : KINDS;
}

// Adds the items of a feature or a step, which has this kind or none.
static bool add_items(Parser *parser, Column *column, Kind kind, Span feature) {
    Span list = feature;
    if (++parser->pieces > MOST_PIECES ||
        !(is_empty(feature) ||
          (kind != UNTYPED && take_field(&feature, kind << 3 | 2, &list) && is_empty(feature)))) {
        return false;
    }
    while (!is_empty(list)) {
        if (!add_field(parser, &column->items, kind, &list)) {
            return false;
        }
    }
    return true;
}

static Kind kind_of_steps(Span steps) {
    Span step;
    while (take_field(&steps, FIRST, &step)) {
        if (!is_empty(step)) {
            return kind_of(step);
        }
    }
    return UNTYPED;
}

static bool add_steps(Parser *parser, Column *column, Kind kind, Span steps) {
    int64_t count = 0;
    for (Span step; !is_empty(steps); count++) {
        int64_t before = count_items(column, kind);
        if (!(take_field(&steps, FIRST, &step) && add_items(parser, column, kind, step) &&
              push(&column->lengths, count_items(column, kind) - before))) {
            return false;
        }
    }
    return push(&column->steps, count);
}

// Adds one pair of a name and a feature, or a feature list.
static bool add_entry(Parser *parser, Span entry, bool is_list) {
    Span name, value;
    if (!(take_field(&entry, FIRST, &name) && take_field(&entry, SECOND, &value) &&
          is_empty(entry) && parser->columns->count < MOST_FEATURES)) {
        return false;
    }
    Feature *feature = find_feature(parser->columns, name, is_list);
    Kind kind = is_list ? kind_of_steps(value) : kind_of(value);
    if (feature == NULL || feature->last_record == parser->record || kind == KINDS ||
        (kind != BYTES && size_of(value) > MOST_LIST_BYTES)) {
        return false;
    }
    feature->last_record = parser->record;
    if (kind == UNTYPED && !is_list) { // which is absent
        return ++parser->pieces <= MOST_PIECES;
    }
    Column *column = &feature->columns[kind];
    int64_t before = count_items(column, kind);
    return (is_list ? add_steps : add_items)(parser, column, kind, value) &&
           push(&column->records, parser->record) &&
           push(&column->counts, count_items(column, kind) - before);
}

bool parse_example(Columns *columns, const uint8_t *base, Span record, int64_t number) {
    Parser parser = {.columns = columns, .base = base, .record = number};
    while (!is_empty(record)) {
        bool is_list = *record.at == SECOND;
        Span entries, entry;
        if (++parser.pieces > MOST_PIECES ||
            !take_field(&record, is_list ? SECOND : FIRST, &entries)) {
            return false;
        }
        while (!is_empty(entries)) {
            if (!(take_field(&entries, FIRST, &entry) && add_entry(&parser, entry, is_list))) {
                return false;
            }
        }
    }
    return true;
}

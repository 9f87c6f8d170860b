#include "members.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernels/kernels.h"

bool is_sound(const Members *members, const Member *member) {
    return member->source < members->source_count && member->start >= 0 &&
           member->start < INT64_MAX / 2 && (uint64_t)member->skip + member->size <= member->length;
}

Reader make_reader(const Members *members, Room *room) {
    return (Reader){.members = members, .room = room, .descriptor = -1};
}

void close_reader(Reader *reader) {
    if (reader->descriptor >= 0) {
        close(reader->descriptor);
    }
    reader->open = NULL;
    reader->descriptor = -1;
}

int open_source(Reader *reader, uint32_t source) {
    const Source *wanted = &reader->members->sources[source];
    if (wanted != reader->open) {
        close_reader(reader);
        reader->descriptor = wanted->path ? open(wanted->path, O_RDONLY | O_CLOEXEC) : -1;
        struct stat status;
        if (reader->descriptor >= 0 && wanted->size >= 0 &&
            (fstat(reader->descriptor, &status) != 0 || status.st_size != wanted->size)) {
            close_reader(reader);
        }
        reader->open = wanted;
    }
    return reader->descriptor;
}

static bool read_fully(int descriptor, uint8_t *out, int64_t start, int64_t stop) {
    while (start < stop) {
        ssize_t got = pread(descriptor, out, (size_t)(stop - start), start);
        if (got > 0) {
            out += got;
            start += got;
        } else if (got == 0 || errno != EINTR) {
            return false;
        }
    }
    return true;
}

const uint8_t *read_span(Reader *reader, uint32_t source, int64_t start, int64_t stop) {
    const Source *from = &reader->members->sources[source];
    if (from->bytes != NULL) {
        bool is_inside = from->start <= start && stop - from->size <= from->start;
        return is_inside ? from->bytes + (start - from->start) : NULL;
    }
    int descriptor = open_source(reader, source);
    uint8_t *out = descriptor < 0 ? NULL : make_room(reader->room, (size_t)(stop - start));
    return out != NULL && read_fully(descriptor, out, start, stop) ? out : NULL;
}

const uint8_t *check_member(const Member *member, const uint8_t *bytes) {
    uint32_t crc = kernels.crc32c(member->crc_before, bytes, member->length);
    return crc == member->crc_after ? bytes + member->skip : NULL;
}

const uint8_t *read_member(const Members *members, size_t number, Room *room) {
    const Member *member = &members->table[number];
    Reader reader = make_reader(members, room);
    const uint8_t *bytes =
        read_span(&reader, member->source, member->start, member->start + member->length);
    close_reader(&reader);
    return bytes == NULL ? NULL : check_member(member, bytes);
}

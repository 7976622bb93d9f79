#include "capture/perf/ring.h"

#include <string.h>

struct ring_reader ring_reader_begin(struct perf_event_mmap_page *page)
{
    return (struct ring_reader){page, page->data_tail,
                                __atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE)};
}

struct span ring_reader_bytes(const struct ring_reader *reader, size_t len, uint8_t *room)
{
    const uint8_t *data = (const uint8_t *)reader->page + reader->page->data_offset;
    size_t offset = reader->tail % reader->page->data_size;
    size_t before_wrap = reader->page->data_size - offset;

    if (len <= before_wrap)
        return (struct span){data + offset, len};
    memcpy(mempcpy(room, data + offset, before_wrap), data, len - before_wrap);
    return (struct span){room, len};
}

static void move_to(struct ring_reader *reader, uint64_t tail)
{
    reader->tail = tail;
    __atomic_store_n(&reader->page->data_tail, tail, __ATOMIC_RELEASE);
}

bool ring_reader_peek(struct ring_reader *reader, struct perf_event_header *out)
{
    uint8_t room[sizeof(*out)];

    if (reader->tail >= reader->head)
        return false;
    memcpy(out, ring_reader_bytes(reader, sizeof(*out), room).data, sizeof(*out));
    if (out->size >= sizeof(*out) && out->size <= reader->head - reader->tail)
        return true;
    move_to(reader, reader->head);
    return false;
}

void ring_reader_skip(struct ring_reader *reader, const struct perf_event_header *header)
{
    move_to(reader, reader->tail + header->size);
}

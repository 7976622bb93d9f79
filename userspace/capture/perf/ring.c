#include "capture/perf/ring.h"

#include <errno.h>
#include <event2/event.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/loop.h"
#include "event/open.h"

struct error *perf_ring_open(const struct perf_ring_config *config, uint32_t cpu,
                             struct perf_ring *out)
{
    struct perf_event_attr attr = config->attr;
    size_t mapped_bytes = (size_t)getpagesize() + config->bytes;

    attr.type = PERF_TYPE_SOFTWARE;
    attr.config = PERF_COUNT_SW_DUMMY;
    attr.exclude_kernel = !config->is_cpu_wide;
    attr.watermark = 1;
    attr.wakeup_watermark = (uint32_t)config->wake_bytes;

    AUTO_FD int fd = event_open(&attr, config->is_cpu_wide ? -1 : 0, (int)cpu, -1);

    if (fd < 0)
        return error_errno(errno, "cannot open a perf event on CPU %u", cpu);

    void *page = mmap(NULL, mapped_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (page == MAP_FAILED)
        return error_errno(errno == EPERM ? ENOMEM : errno, "cannot map the perf ring of CPU %u",
                           cpu);
    *out = (struct perf_ring){.fd = TAKE_FD(fd), .page = page, .mapped_bytes = mapped_bytes};
    out->readable = event_new(config->loop, out->fd, EV_READ | EV_PERSIST | EV_ET,
                              config->on_filling, config->context);
    if (out->readable && !event_add(out->readable, NULL))
        return NULL;
    perf_ring_close(out);
    return error_new("cannot watch the perf ring of CPU %u", cpu);
}

void perf_ring_close(struct perf_ring *ring)
{
    if (!ring->page)
        return;
    loop_release_event(&ring->readable);
    munmap(TAKE(ring->page), ring->mapped_bytes);
    fd_close(&ring->fd);
}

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

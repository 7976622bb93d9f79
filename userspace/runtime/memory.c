#include "runtime/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "helper/helpers.h"
#include "process/proc.h"

#define PAGE_BYTES 4096
#define STRING_STEP_BYTES 256
#define TEXT_MAX_BYTES 4096
#define REPLACEMENT_CHARACTER 0xfffd

#define PAGE_MAP_PRESENT (UINT64_C(1) << 63)
#define RESIDENT_MAX_PAGES 32

/* The group of errands that wait for a page. */
#define ABSENT_PAGES 1

struct read_request {
    uint64_t address;
    size_t len;
    uint32_t pid;
};

/* Unlike process_vm_readv, this fails at a page that userfaultfd has yet to serve. */
static bool read_now(int fd, uint64_t address, void *out, size_t len)
{
    return pread(fd, out, len, (off_t)address) == (ssize_t)len;
}

/* Any other page may have to come from a file, from swap or from userfaultfd. */
static bool is_resident(const struct target_memory *memory, uint64_t address, size_t len)
{
    uint64_t entries[RESIDENT_MAX_PAGES];
    uint64_t first = address / (uint64_t)getpagesize();
    uint64_t count = (address + len - 1) / (uint64_t)getpagesize() - first + 1;

    if (count > ARRAY_LEN(entries) ||
        !read_now(memory->page_map_fd, first * sizeof(*entries), entries, count * sizeof(*entries)))
        return false;
    while (count && entries[count - 1] & PAGE_MAP_PRESENT)
        count--;
    return !count;
}

static void read_errand(const struct errand_message *message, struct errand_message *reply)
{
    const struct read_request *request = (const struct read_request *)message->data.items;

    VEC_RESERVE(&reply->data, request->len);
    if (proc_read_memory(request->pid, request->address, reply->data.items, request->len) ||
        (errno == ESRCH && proc_read_memory(proc_other_thread(request->pid), request->address,
                                            reply->data.items, request->len)))
        reply->data.len = request->len;
}

/* A page that never comes holds up only other such reads, and not the process's files. */
static bool run_errand(struct target_memory *memory, const struct errand *errand,
                       struct errand_message *reply)
{
    struct errand_subjects subjects = {.first = UINT64_C(1) << 32 | memory->pid,
                                       .group = errand->run == read_errand ? ABSENT_PAGES : 0};
    bool is_done = helpers_run(memory->helpers, subjects, errand, reply) == ERRAND_DONE;

    memory->was_late |= !is_done;
    return is_done;
}

static bool read_by_helper(struct target_memory *memory, uint64_t address, void *out, size_t len)
{
    struct read_request request = {address, len, memory->pid};
    struct errand errand = {read_errand, .input = SPAN_OF(request)};
    AUTO_MESSAGE struct errand_message reply = {0};

    if (memory->deadline_ns && clock_ns(CLOCK_MONOTONIC) > memory->deadline_ns) {
        memory->was_late = true;
        return false;
    }
    if (address < PAGE_BYTES || !run_errand(memory, &errand, &reply) || reply.data.len != len ||
        !target_is_alive(memory))
        return false;
    memcpy(out, reply.data.items, len);
    return true;
}

bool target_read(struct target_memory *memory, uint64_t address, void *out, size_t len)
{
    if (!len)
        return true;
    if (!memory->reads_left || len > memory->bytes_left || address + len < address)
        return false;
    memory->reads_left--;
    memory->bytes_left -= len;
    if (memory->read)
        return memory->read(memory->context, address, out, len);
    return is_resident(memory, address, len) ? read_now(memory->fd, address, out, len)
                                             : read_by_helper(memory, address, out, len);
}

uint64_t target_u64(struct target_memory *memory, uint64_t address)
{
    uint64_t value;

    return target_read(memory, address, &value, sizeof(value)) ? value : 0;
}

uint32_t target_u32(struct target_memory *memory, uint64_t address)
{
    uint32_t value;

    return target_read(memory, address, &value, sizeof(value)) ? value : 0;
}

bool target_string(struct target_memory *memory, uint64_t address, char *out, size_t size)
{
    if (!size)
        return false;
    for (size_t done = 0, len; done < size - 1; done += len) {
        /* The page after the string's may not be there. */
        len = MIN(size - 1 - done, PAGE_BYTES - (address + done) % PAGE_BYTES);
        len = MIN(len, STRING_STEP_BYTES);
        if (!target_read(memory, address + done, out + done, len)) {
            *out = '\0';
            return false;
        }
        if (memchr(out + done, '\0', len))
            return true;
    }
    out[size - 1] = '\0';
    return true;
}

static uint32_t unit_at(const uint8_t *units, size_t width, size_t index)
{
    uint32_t unit = 0;

    memcpy(&unit, units + index * width, width);
    return unit;
}

bool target_text(struct target_memory *memory, uint64_t address, size_t count, size_t width,
                 char *out, size_t size)
{
    uint8_t units[TEXT_MAX_BYTES];
    size_t used = 0;

    if (!size)
        return false;
    *out = '\0';
    if (width != 1 && width != 2 && width != 4)
        return false;
    count = MIN(count, MIN(size, sizeof(units) / width));
    if (!target_read(memory, address, units, count * width))
        return false;
    for (size_t i = 0; i < count; i++) {
        uint32_t point = unit_at(units, width, i);
        uint32_t next = width == 2 && i + 1 < count ? unit_at(units, width, i + 1) : 0;
        uint8_t encoded[4];

        i += text_join_surrogates(&point, next);
        if (!point || point > 0x10ffff || point >> 11 == 0xd800 >> 11)
            point = REPLACEMENT_CHARACTER;

        size_t len = text_encode_utf8(point, encoded);

        if (used + len >= size)
            break;
        memcpy(out + used, encoded, len);
        used += len;
    }
    out[used] = '\0';
    return true;
}

/* Its first entry can be read while the memory lives, whatever is mapped. */
static bool has_memory(int page_map_fd)
{
    uint64_t entry;

    return read_now(page_map_fd, 0, &entry, sizeof(entry));
}

static int open_entry(uint32_t id, const char *entry)
{
    AUTO_FREE char *path = xasprintf("/proc/%u/%s", id, entry);

    return open(path, O_RDONLY | O_CLOEXEC);
}

/* Returns an errno. If the page map still has its memory afterwards, both have the same. */
static int open_thread(uint32_t tid, struct errand_message *reply)
{
    AUTO_FD int page_map_fd = open_entry(tid, "pagemap");
    AUTO_FD int fd = page_map_fd < 0 ? -1 : open_entry(tid, "mem");

    if (fd < 0)
        return errno;
    if (!has_memory(page_map_fd))
        return ESRCH;
    errand_message_add_fd(reply, TAKE_FD(fd));
    errand_message_add_fd(reply, TAKE_FD(page_map_fd));
    return 0;
}

/* Opening waits for an exec that is under way. */
static void open_errand(const struct errand_message *request, struct errand_message *reply)
{
    uint32_t pid = *(const uint32_t *)request->data.items;
    int errnum = open_thread(pid, reply);

    if (errnum) /* a leader that has exited has no memory */
        errnum = open_thread(proc_other_thread(pid), reply);
    VEC_APPEND(&reply->data, &errnum, sizeof(errnum));
}

bool target_open(struct target_memory *memory)
{
    struct errand errand = {open_errand, .input = SPAN_OF(memory->pid)};
    AUTO_MESSAGE struct errand_message reply = {0};

    errno = run_errand(memory, &errand, &reply) ? *(const int *)reply.data.items : ETIMEDOUT;
    if (!reply.fd_count)
        return false;
    memory->fd = TAKE_FD(reply.fds[0]);
    memory->page_map_fd = TAKE_FD(reply.fds[1]);
    return true;
}

void target_close(struct target_memory *memory)
{
    fd_close(&memory->fd);
    fd_close(&memory->page_map_fd);
}

bool target_is_alive(const struct target_memory *memory)
{
    return has_memory(memory->page_map_fd);
}

#include "process/moved_code.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/file.h"
#include "process/file_errands.h"

#define MAX_REGIONS 16
#define COMPARED_MAX_BYTES (64 * MIB)
#define BLOCK_BYTES (32 * KIB)

/* A process's segments are as far apart as in their file, or with lld a page further. */
#define MAX_SHIFT_PAGES 1

static bool has_bytes_of(uint32_t pid, uint64_t address, size_t wanted, int fd, uint64_t offset)
{
    uint8_t in_file[BLOCK_BYTES], in_memory[BLOCK_BYTES];
    ssize_t len = pread(fd, in_file, wanted, (off_t)offset);

    return len > 0 && wanted - (size_t)len < (size_t)getpagesize() &&
           proc_read_memory(pid, address, in_memory, (size_t)len) &&
           !memcmp(in_file, in_memory, (size_t)len);
}

/* A longer region is compared in blocks at even distances. */
static bool is_copy(uint32_t pid, uint64_t start, uint64_t end, int fd, uint64_t offset)
{
    uint64_t stride = BLOCK_BYTES * howmany(end - start, COMPARED_MAX_BYTES);

    for (uint64_t at = start; at < end; at += stride) {
        if (!has_bytes_of(pid, at, MIN(end - at, BLOCK_BYTES), fd, offset + (at - start)))
            return false;
    }
    return true;
}

/* The request is the mapping before the region, a zero and the region's end. Replies with the
 * region's offset in that file. */
static void find_offset(const struct errand_message *message, struct errand_message *reply)
{
    struct region_request request = region_request_of(message);
    const struct code_region *before = &request.region;
    struct stat status;
    AUTO_FD int fd = mapped_file_open(before, &request.origin, &status);
    uint64_t end, offset = before->file_offset + (before->end - before->start);

    memcpy(&end, message->data.items + message->data.len - sizeof(end), sizeof(end));
    for (int shift = 0; fd >= 0 && shift <= MAX_SHIFT_PAGES; shift++) {
        if (is_copy(request.origin.pid, before->end, end, fd, offset)) {
            VEC_APPEND(&reply->data, &offset, sizeof(offset));
            return;
        }
        offset -= (uint64_t)getpagesize();
    }
}

static bool ask_for_offset(struct helpers *helpers, const struct file_origin *origin,
                           const struct code_region *before, uint64_t end, uint64_t *offset)
{
    AUTO_BYTES struct bytes input = region_request_new(before, origin);
    AUTO_MESSAGE struct errand_message reply = {0};
    struct errand_subjects subjects = {.first = origin->pid, .group = file_errand_group(before)};

    VEC_PUSH(&input, '\0');
    VEC_APPEND(&input, &end, sizeof(end));

    struct errand errand = {find_offset, .input = bytes_span(&input)};

    if (helpers_run(helpers, subjects, &errand, &reply) != ERRAND_DONE ||
        reply.data.len != sizeof(*offset))
        return false;
    memcpy(offset, reply.data.items, sizeof(*offset));
    return true;
}

void moved_code_restore(struct helpers *helpers, uint32_t pid, const struct address_space *space,
                        struct proc_maps *maps)
{
    struct file_origin origin = {.pid = maps->leader_has_exited ? proc_other_thread(pid) : pid};

    for (size_t i = 0; i < MIN(maps->after_files.len, MAX_REGIONS); i++) {
        const struct code_region *before = &maps->after_files.items[i].before;
        struct code_region *region = &maps->regions.items[maps->after_files.items[i].number];
        const struct mapped_range *known = address_space_find(space, region->start, UINT64_MAX - 1);

        if (known && known->mapping->region.is_moved && known->end == region->end &&
            known->mapping->region.inode.number == before->inode.number)
            region->file_offset = mapping_file_offset(known->mapping, region->start);
        else if (!ask_for_offset(helpers, &origin, before, region->end, &region->file_offset))
            continue;
        region->inode = before->inode;
        region->name = before->name;
        region->is_moved = true;
    }
}

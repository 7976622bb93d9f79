#include "capture/perf/side_record.h"

#include <sys/mman.h>
#include <sys/param.h>
#include <sys/sysmacros.h>

#include "base/cursor.h"
#include "base/hash.h"

#define MISC_MMAP_BUILD_ID (1 << 14) /* Linux 5.12 */
#define BUILD_ID_MAX_BYTES 20

static void read_inode(struct cursor *body, struct inode_id *inode)
{
    uint32_t major = cursor_u32(body);
    uint32_t minor = cursor_u32(body);

    inode->device = makedev(major, minor);
    inode->number = cursor_u64(body);
    inode->generation = (uint32_t)cursor_u64(body);
    inode->has_generation = true;
}

static struct span read_build_id(struct cursor *body)
{
    uint8_t len = (uint8_t)cursor_u32(body);
    struct span id = cursor_span(body, BUILD_ID_MAX_BYTES);

    id.len = MIN(id.len, len);
    return id;
}

/* The kernel calls anonymous memory "//anon". */
static uint64_t made_up_inode_number(const char *name, struct span build_id)
{
    if (name[0] != '/' || name[1] == '/')
        return 0;
    return (build_id.len ? hash_bytes(build_id.data, build_id.len)
                         : hash_bytes(name, strlen(name))) |
           1;
}

static bool parse_mmap(const struct perf_event_header *header, struct cursor *body,
                       struct side_record *out)
{
    struct code_region *region = &out->region;
    uint16_t cpu_mode = header->misc & PERF_RECORD_MISC_CPUMODE_MASK;

    out->type = cpu_mode == PERF_RECORD_MISC_KERNEL ? SIDE_KERNEL_MAP : SIDE_MAP;
    out->pid = cursor_u32(body);
    out->tid = cursor_u32(body);
    region->start = cursor_u64(body);
    region->end = region->start + cursor_u64(body);
    region->file_offset = cursor_u64(body);
    if (header->type == PERF_RECORD_MMAP2) {
        if (header->misc & MISC_MMAP_BUILD_ID)
            out->build_id = read_build_id(body);
        else
            read_inode(body, &region->inode);
        cursor_u32(body); /* protection */
        region->is_shared = cursor_u32(body) & MAP_SHARED;
    }
    region->name = cursor_string(body);
    if (out->type == SIDE_KERNEL_MAP)
        return true;
    if (!region->inode.has_generation)
        region->inode.number = made_up_inode_number(region->name, out->build_id);
    if (!region->inode.number)
        region->file_offset = 0;
    return !(header->misc & PERF_RECORD_MISC_MMAP_DATA) && region->start < region->end &&
           cpu_mode != PERF_RECORD_MISC_GUEST_KERNEL && cpu_mode != PERF_RECORD_MISC_GUEST_USER;
}

static void parse_comm(struct cursor *body, struct side_record *out)
{
    out->pid = cursor_u32(body);
    out->tid = cursor_u32(body);

    const char *name = cursor_string(body);

    memcpy(out->comm, name, strnlen(name, COMM_BYTES - 1));
}

static void parse_task(struct cursor *body, struct side_record *out)
{
    out->pid = cursor_u32(body);
    out->parent_pid = cursor_u32(body);
    out->tid = cursor_u32(body);
    out->parent_tid = cursor_u32(body);
}

static void parse_ksymbol(struct cursor *body, struct side_record *out)
{
    out->region.start = cursor_u64(body);
    out->region.end = out->region.start + cursor_u32(body);
    cursor_u16(body); /* the kind of symbol */

    bool is_unload = cursor_u16(body) & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER;

    out->type = is_unload ? SIDE_KERNEL_CODE_UNLOAD : SIDE_KERNEL_CODE_LOAD;
    out->region.name = cursor_string(body);
}

static bool parse_body(const struct perf_event_header *header, struct cursor *body,
                       struct side_record *out)
{
    switch (header->type) {
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        return parse_mmap(header, body, out);
    case PERF_RECORD_COMM:
        out->type = header->misc & PERF_RECORD_MISC_COMM_EXEC ? SIDE_EXEC : SIDE_RENAME;
        parse_comm(body, out);
        return true;
    case PERF_RECORD_FORK:
        out->type = SIDE_FORK;
        out->was_running = header->misc & PERF_RECORD_MISC_FORK_EXEC;
        parse_task(body, out);
        return true;
    case PERF_RECORD_EXIT:
        out->type = SIDE_EXIT;
        parse_task(body, out);
        return true;
    case PERF_RECORD_KSYMBOL:
        parse_ksymbol(body, out);
        return true;
    case PERF_RECORD_LOST:
        out->type = SIDE_LOST;
        out->origin.event_id = cursor_u64(body);
        out->lost_count = cursor_u64(body);
        return true;
    case PERF_RECORD_LOST_SAMPLES:
        out->type = SIDE_LOST_SAMPLES;
        out->lost_count = cursor_u64(body);
        return true;
    case PERF_RECORD_THROTTLE:
        out->type = SIDE_THROTTLE;
        return true;
    default:
        return false;
    }
}

bool side_record_parse(const struct perf_event_attr *attr, struct span record,
                       struct side_record *out)
{
    struct perf_event_header header;
    struct span bytes;

    *out = (struct side_record){.region.name = ""};
    if (!record_split(attr, record, &header, &out->origin, &bytes))
        return false;

    struct cursor body = cursor_over(bytes);

    return parse_body(&header, &body, out) && !body.failed;
}

bool side_record_to_event(const struct side_record *record, struct process_event *out)
{
    bool is_process = record->pid && record->pid == record->tid;

    *out = (struct process_event){
        .pid = record->pid,
        .parent_pid = record->parent_pid,
        .parent_tid = record->parent_tid,
        .time_ns = record->origin.time_ns,
        .region = record->region,
    };
    switch (record->type) {
    case SIDE_MAP:
        out->type = PROCESS_MAP;
        return record->pid;
    case SIDE_KERNEL_CODE_LOAD:
        out->type = KERNEL_CODE_LOAD;
        return true;
    case SIDE_KERNEL_CODE_UNLOAD:
        out->type = KERNEL_CODE_UNLOAD;
        return true;
    case SIDE_FORK:
        out->type = PROCESS_FORK;
        return is_process && !record->was_running;
    case SIDE_EXEC:
        out->type = PROCESS_EXEC;
        return record->pid;
    case SIDE_EXIT:
        out->type = PROCESS_LEADER_EXIT;
        return is_process;
    default:
        return false;
    }
}

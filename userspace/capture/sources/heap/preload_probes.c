#include "capture/sources/heap/preload_probes.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"

#define UPROBE_TYPE_PATH "/sys/bus/event_source/devices/uprobe/type"

/* The part of union bpf_attr for such a link, which older headers lack. */
struct link_request {
    uint32_t program_fd, target_fd, attach_type, flags;
    uint64_t path, offsets, counter_offsets, cookies;
    uint32_t count, uprobe_flags, pid, padding;
};

static int create_link(int program_fd, const char *path, const uint64_t *offsets, uint32_t count)
{
    struct link_request request = {(uint32_t)program_fd, .attach_type = PRELOAD_LINK_ATTACH_TYPE,
                                   .path = (uintptr_t)path, .offsets = (uintptr_t)offsets,
                                   .count = count};

    return (int)syscall(SYS_bpf, BPF_LINK_CREATE, &request, sizeof(request));
}

/* A kernel that has such links says EBADF of a folder, and any other says EINVAL. */
bool preload_probes_use_links(void)
{
    const struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV}, {.code = BPF_JMP | BPF_EXIT}};
    LIBBPF_OPTS(bpf_prog_load_opts, options,
                .expected_attach_type = (enum bpf_attach_type)PRELOAD_LINK_ATTACH_TYPE);
    AUTO_FD int program_fd =
        bpf_prog_load(BPF_PROG_TYPE_KPROBE, NULL, "GPL", code, ARRAY_LEN(code), &options);
    AUTO_FD int link_fd = program_fd < 0 ? -1 : create_link(program_fd, "/", &(uint64_t){0}, 1);

    return program_fd >= 0 && link_fd < 0 && errno == EBADF;
}

static int open_events(const char *path, const uint64_t *offsets, int program_fd, int *fds)
{
    AUTO_BYTES struct bytes type = {0};
    AUTO_ERROR struct error *unread = file_read(UPROBE_TYPE_PATH, KIB, &type);

    if (unread)
        return EOPNOTSUPP;
    for (int i = 0; i < HEAP_HOOK_COUNT; i++) {
        struct perf_event_attr attr = {
            .type = (uint32_t)strtoul((const char *)type.items, NULL, 10),
            .size = sizeof(attr),
            .config1 = (uintptr_t)path,
            .config2 = offsets[i],
        };

        /* The program runs on every CPU, whichever the event belongs to. */
        fds[i] = (int)syscall(SYS_perf_event_open, &attr, -1, MAX(sched_getcpu(), 0), -1,
                              PERF_FLAG_FD_CLOEXEC);
        if (fds[i] < 0 || ioctl(fds[i], PERF_EVENT_IOC_SET_BPF, program_fd))
            return errno;
    }
    return 0;
}

int preload_probes_insert(int file_fd, uint64_t first_hook, int program_fd, bool uses_links,
                          int fds[HEAP_HOOK_COUNT])
{
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", file_fd);
    uint64_t offsets[HEAP_HOOK_COUNT];

    /* The hook for allocations is the first. It is probed last, so that no free is missed. */
    for (int i = 0; i < HEAP_HOOK_COUNT; i++) {
        offsets[i] = first_hook + (uint64_t)(HEAP_HOOK_COUNT - 1 - i) * HEAP_HOOK_SLOT_BYTES;
        fds[i] = -1;
    }
    if (uses_links) {
        fds[0] = create_link(program_fd, path, offsets, HEAP_HOOK_COUNT);
        return fds[0] < 0 ? errno : 0;
    }

    int errnum = open_events(path, offsets, program_fd, fds);

    for (int i = 0; errnum && i < HEAP_HOOK_COUNT; i++)
        fd_close(&fds[i]);
    return errnum;
}

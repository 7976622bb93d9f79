#include "symbolize/kernel/kernel_extents.h"

#include <linux/bpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"

#define BPF_MAX_FUNCTIONS 256 /* in one program; the verifier's limit */

/* A line is "name size references users state 0xaddress", then perhaps its taints. */
static void add_module(struct kernel_extents *extents, const char *line)
{
    struct kernel_extent extent = {0};
    size_t name_len = strcspn(line, " ");
    const char *address = strstr(line, " 0x");
    struct stat folder;

    if (!address || name_len >= sizeof(extent.tag))
        return;
    memcpy(extent.tag, line, name_len);
    extent.start = strtoull(address, NULL, 16);
    extent.end = extent.start + strtoull(line + name_len, NULL, 10);

    /* A module's folder gets a new inode at each load, which tells a rebuilt module apart. */
    AUTO_FREE char *path = xasprintf("/sys/module/%s", extent.tag);
    uint64_t inode = stat(path, &folder) ? 0 : folder.st_ino;

    extent.load_id = hash_combine(hash_bytes(&extent, sizeof(extent)), inode) | 1;
    if (extent.start)
        VEC_PUSH(extents, extent);
}

void kernel_extents_add_modules(struct kernel_extents *extents, const char *text)
{
    AUTO_FREE char *copy = xstrdup(text);
    char *rest = copy;

    while (rest)
        add_module(extents, strsep(&rest, "\n"));
}

static int bpf_call(enum bpf_cmd command, union bpf_attr *attributes)
{
    return (int)syscall(SYS_bpf, command, attributes, sizeof(*attributes));
}

static void add_program(struct kernel_extents *extents, uint32_t id)
{
    uint64_t starts[BPF_MAX_FUNCTIONS] = {0};
    uint32_t lengths[BPF_MAX_FUNCTIONS] = {0};
    struct bpf_prog_info info;
    union bpf_attr attributes;

    memset(&attributes, 0, sizeof(attributes));
    attributes.prog_id = id;

    AUTO_FD int fd = bpf_call(BPF_PROG_GET_FD_BY_ID, &attributes);

    memset(&info, 0, sizeof(info));
    info.nr_jited_ksyms = info.nr_jited_func_lens = BPF_MAX_FUNCTIONS;
    info.jited_ksyms = (uintptr_t)starts;
    info.jited_func_lens = (uintptr_t)lengths;
    attributes.info.bpf_fd = (uint32_t)fd;
    attributes.info.info_len = sizeof(info);
    attributes.info.info = (uintptr_t)&info;
    if (fd < 0 || bpf_call(BPF_OBJ_GET_INFO_BY_FD, &attributes))
        return;
    for (size_t i = 0; i < BPF_MAX_FUNCTIONS && starts[i]; i++)
        VEC_PUSH(extents, (struct kernel_extent){starts[i], starts[i] + lengths[i],
                                                 (uint64_t)id << 1, "bpf"});
}

void kernel_extents_add_bpf(struct kernel_extents *extents)
{
    union bpf_attr attributes;

    memset(&attributes, 0, sizeof(attributes));
    while (!bpf_call(BPF_PROG_GET_NEXT_ID, &attributes)) {
        attributes.start_id = attributes.next_id;
        add_program(extents, attributes.start_id);
    }
}

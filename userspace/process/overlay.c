#include "process/overlay.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "process/proc.h"

/* Code begins with stubs that point past its end, so a change of layout anywhere shows here. */
#define COMPARED_BYTES (64 * KIB)

#define X86_BREAKPOINT 0xcc
#define ARM64_BREAKPOINT 0xd42000a0

bool overlay_inode_in_mappings(int fd, struct inode_id *out)
{
    void *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, fd, 0);

    if (page == MAP_FAILED)
        return false;

    bool is_found = proc_own_inode_at((uintptr_t)page, out);

    munmap(page, 1);
    return is_found;
}

bool overlay_predates_root(int fd, uint32_t pid)
{
    char path[sizeof("/proc/4294967295/root")];
    struct statx root;
    struct statx file;

    snprintf(path, sizeof(path), "/proc/%u/root", pid);
    /* An overlay's root is its upper folder, which is made for the container. */
    return !statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_BTIME | STATX_MNT_ID, &root) &&
           !statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_CTIME | STATX_MNT_ID, &file) &&
           root.stx_mask & STATX_BTIME && root.stx_mnt_id == file.stx_mnt_id &&
           file.stx_ctime.tv_sec < root.stx_btime.tv_sec;
}

/* A probe or a debugger may have put breakpoints into memory. */
static bool is_same_code(uint32_t in_file, uint32_t in_memory)
{
    for (unsigned shift = 0; shift < 32; shift += 8) {
        uint8_t byte = (uint8_t)(in_memory >> shift);

        if (byte != (uint8_t)(in_file >> shift) && byte != X86_BREAKPOINT)
            return in_memory == ARM64_BREAKPOINT;
    }
    return true;
}

bool overlay_matches_memory(int fd, const struct code_region *region, uint32_t pid)
{
    char path[sizeof("/proc/4294967295/mem")];
    size_t wanted = MIN(region->end - region->start, COMPARED_BYTES);
    AUTO_FREE uint32_t *in_file = xcalloc(wanted, 1);
    AUTO_FREE uint32_t *in_memory = xcalloc(wanted, 1);
    ssize_t len = pread(fd, in_file, wanted, (off_t)region->file_offset);

    snprintf(path, sizeof(path), "/proc/%u/mem", pid);

    /* process_vm_readv would wait for a page that the process has put under userfaultfd. */
    AUTO_FD int memory = open(path, O_RDONLY | O_CLOEXEC);

    if (len < 0 || pread(memory, in_memory, (size_t)len, (off_t)region->start) != len)
        return false;
    for (size_t i = 0; i < (size_t)len / sizeof(*in_file); i++) {
        if (in_file[i] != in_memory[i] && !is_same_code(in_file[i], in_memory[i]))
            return false;
    }
    return true;
}

#include "runtime/dotnet/pdb_file.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "helper/helpers.h"
#include "process/credentials.h"

/* Keeps a file on a mount that hangs from holding up the other errands about its process. */
#define PDB_SUBJECTS (UINT64_C(3) << 32)

struct block_request {
    struct pdb_version permitted;
    uint64_t place;
    uint64_t pid;
    char path[PATH_MAX];
};

struct block_reply {
    struct pdb_version version;
    uint8_t bytes[READER_BLOCK_BYTES];
};

struct trial {
    int root_fd;
    const char *path;
    const struct pdb_version *version;
    bool has_opened;
};

static bool read_version(int fd, struct pdb_version *out)
{
    struct stat status;

    if (fd < 0 || fstat(fd, &status))
        return false;
    *out = (struct pdb_version){status.st_dev, status.st_ino, timespec_to_ns(status.st_ctim)};
    return true;
}

static void try_to_open(void *context)
{
    struct trial *trial = context;
    AUTO_FD int fd = file_open_regular(trial->root_fd, trial->path);
    struct pdb_version found;

    trial->has_opened = read_version(fd, &found) && !memcmp(&found, trial->version, sizeof(found));
}

/* The process's rights are tried once for each version of a file. That takes a thread, and a helper
 * that waits for one counts as blocked. */
static void read_errand(const struct errand_message *message, struct errand_message *reply)
{
    const struct block_request *request = (const struct block_request *)message->data.items;
    AUTO_FREE char *folder = xasprintf("/proc/%u", (uint32_t)request->pid);
    AUTO_FD int process_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_FD int root_fd = openat(process_fd, "root", O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_FD int fd = root_fd < 0 ? -1 : file_open_regular(root_fd, request->path);
    struct block_reply block = {0};
    struct trial trial = {root_fd, request->path, &block.version, false};

    if (!read_version(fd, &block.version))
        return;
    if (memcmp(&block.version, &request->permitted, sizeof(block.version)) != 0 &&
        !(credentials_run_as(process_fd, try_to_open, &trial) && trial.has_opened))
        return;
    if (pread(fd, block.bytes, sizeof(block.bytes), (off_t)request->place) > 0)
        VEC_APPEND(&reply->data, &block, sizeof(block));
}

enum pdb_read pdb_file_read(const struct target_memory *memory, const char *path,
                            struct pdb_version *permitted, uint64_t place,
                            uint8_t out[READER_BLOCK_BYTES])
{
    struct block_request request = {*permitted, place, memory->pid, ""};
    struct errand errand = {read_errand, .input = SPAN_OF(request)};
    struct errand_subjects subjects = {.first = PDB_SUBJECTS | memory->pid, .group = PDB_SUBJECTS};
    AUTO_MESSAGE struct errand_message reply = {0};

    snprintf(request.path, sizeof(request.path), "%s", path);
    if (helpers_run(memory->helpers, subjects, &errand, &reply) != ERRAND_DONE)
        return PDB_READ_LATE;
    if (reply.data.len != sizeof(struct block_reply))
        return PDB_READ_FAILED;

    const struct block_reply *block = (const struct block_reply *)reply.data.items;

    *permitted = block->version;
    memcpy(out, block->bytes, sizeof(block->bytes));
    return PDB_READ_DONE;
}

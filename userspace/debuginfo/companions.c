#include "debuginfo/companions.h"

#include <limits.h>

#include "base/file.h"
#include "elf/elf_file.h"
#include "helper/parcel.h"
#include "worker/wire.h"

static int ask(const struct companion_query *query, enum companion_step step)
{
    AUTO_BYTES struct bytes question = {0};
    int fds[WIRE_MAX_FDS];
    size_t fd_count;

    wire_put_u32(&question, step);
    wire_put_u32(&question, query->kind);
    wire_put_string(&question,
                    strlen(query->build_id) < ELF_BUILD_ID_TEXT_BYTES ? query->build_id : "");
    wire_put_string(&question, strlen(query->name) < PATH_MAX ? query->name : "");

    struct wire_header header = {WIRE_QUESTION, (uint32_t)question.len};
    AUTO_ERROR struct error *unsent = fd_write_all(WIRE_WORKER_FD, &header, sizeof(header));

    if (!unsent)
        unsent = fd_write_all(WIRE_WORKER_FD, question.items, question.len);
    if (unsent || !wire_receive_header(WIRE_WORKER_FD, &header, fds, &fd_count))
        return -1;
    return fd_count ? parcel_unwrap(fds[0]) : -1;
}

int companion_open(const struct companion_query *query, bool (*matches)(int fd, void *context),
                   void *context)
{
    int fd = ask(query, COMPANION_FIRST);

    while (fd >= 0 && !matches(fd, context)) {
        fd_close(&fd);
        fd = ask(query, COMPANION_NEXT);
    }
    return fd;
}

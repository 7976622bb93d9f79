/* The worker's side: reads a request, runs its job and replies, until the socket closes. Jobs open
 * nothing by path. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/children.h"
#include "base/file.h"
#include "debuginfo/download_job.h"
#include "helper/parcel.h"
#include "symbolize/alloc/alloc_job.h"
#include "symbolize/code/code_job.h"
#include "symbolize/code/functions_job.h"
#include "symbolize/elf_names.h"
#include "symbolize/go_heap_job.h"
#include "symbolize/identify_job.h"
#include "symbolize/kernel/kallsyms.h"
#include "symbolize/source_map/map_job.h"
#include "symbolize/symbolizer.h"
#include "symbolize/table_job.h"
#include "worker/sandbox.h"
#include "worker/worker.h"
#include "worker/worker_process.h"

#define EXIT_USAGE 2

static const struct {
    size_t fd_count;
    worker_job_function *run;
} jobs[] = {
    [WORKER_JOB_ELF_NAMES] = {1, elf_names_job},
    [WORKER_JOB_KERNEL_NAMES] = {1, kallsyms_job},
    [WORKER_JOB_ELF_SYMBOLS] = {1, elf_symbols_job},
    [WORKER_JOB_UNWIND_TABLE] = {1, table_job},
    [WORKER_JOB_IDENTIFY] = {1, identify_job},
    [WORKER_JOB_DOWNLOAD] = {0, download_job},
    [WORKER_JOB_CODE] = {1, code_job},
    [WORKER_JOB_FUNCTIONS] = {1, functions_job},
    [WORKER_JOB_KERNEL_FUNCTIONS] = {1, kallsyms_functions_job},
    [WORKER_JOB_SOURCE_MAP] = {2, source_map_job},
    [WORKER_JOB_GO_HEAP] = {1, go_heap_job},
    [WORKER_JOB_ALLOCATORS] = {1, alloc_job},
    [WORKER_JOB_RUNTIME] = {1, NULL},
    [WORKER_JOB_PDB] = {2, NULL},
};

struct request {
    struct wire_header header;
    int fds[WIRE_MAX_FDS];
    size_t fd_count;
    struct bytes input;
    struct file_stamp stamp; /* or zeroed */
};

static void request_release(struct request *request)
{
    while (request->fd_count)
        close(request->fds[--request->fd_count]);
    VEC_FREE(&request->input);
}

static bool receive_request(struct request *request)
{
    if (!wire_receive_header(WIRE_WORKER_FD, &request->header, request->fds, &request->fd_count))
        return false;
    if (request->header.len > WIRE_MAX_BYTES)
        return false;
    VEC_RESERVE(&request->input, request->header.len);
    while (request->input.len < request->header.len) {
        ssize_t got = read(WIRE_WORKER_FD, request->input.items + request->input.len,
                           request->header.len - request->input.len);

        if (got <= 0)
            return false;
        request->input.len += (size_t)got;
    }
    for (size_t i = 0; i < request->fd_count; i++)
        request->fds[i] = parcel_unwrap(request->fds[i]);
    if (request->header.code & WIRE_HAS_STAMP && request->input.len >= sizeof(request->stamp)) {
        request->header.code &= ~WIRE_HAS_STAMP;
        request->input.len -= sizeof(request->stamp);
        memcpy(&request->stamp, request->input.items + request->input.len, sizeof(request->stamp));
    }
    return true;
}

static struct error *run_job(struct request *request, bool is_downloader,
                             const struct runtime_jobs *upper, struct bytes *reply)
{
    uint32_t job = request->header.code;

    if (job >= ARRAY_LEN(jobs) || request->fd_count != jobs[job].fd_count ||
        is_downloader != (job == WORKER_JOB_DOWNLOAD) || (!jobs[job].run && !upper))
        return error_new("the worker process got a malformed request");
    if (request->stamp.size && !file_stamp_renew(&request->stamp, request->fds[0]))
        return error_new(WIRE_CAUSE_OVERWRITTEN);
    /* Stacks wait for tables and for runtimes, so those keep the collector's priority. */
    if (job != WORKER_JOB_UNWIND_TABLE && job != WORKER_JOB_RUNTIME &&
        getpriority(PRIO_PROCESS, 0) < 0)
        setpriority(PRIO_PROCESS, 0, 0);

    worker_job_function *run = jobs[job].run ?: job == WORKER_JOB_PDB ? upper->pdb : upper->inspect;

    return run(request->fds, bytes_span(&request->input), reply);
}

static struct error *send_reply(enum wire_status status, const void *data, size_t len)
{
    struct wire_header header = {status, (uint32_t)len};

    TRY(fd_write_all(WIRE_WORKER_FD, &header, sizeof(header)));
    return fd_write_all(WIRE_WORKER_FD, data, len);
}

static bool serve_one(bool is_downloader, const struct runtime_jobs *upper,
                      const struct error *unconfined)
{
    AUTO(request_release) struct request request = {0};
    AUTO_BYTES struct bytes reply = {0};

    if (!receive_request(&request))
        return false;

    AUTO_ERROR struct error *failure =
        unconfined ? NULL : run_job(&request, is_downloader, upper, &reply);
    const struct error *fault = unconfined ? unconfined : failure;
    enum wire_status status = unconfined ? WIRE_UNAVAILABLE : failure ? WIRE_ERROR : WIRE_OK;

    if (!unconfined && request.stamp.size && !file_stamp_is_current(&request.stamp, request.fds[0]))
        status = WIRE_STALE;
    request_release(&request); /* a close that blocks is part of this job, not of the next */

    AUTO_ERROR struct error *unsent =
        fault ? send_reply(status, fault->message, strlen(fault->message))
              : send_reply(status, reply.items, status == WIRE_OK ? reply.len : 0);

    return !unsent;
}

static void close_inherited_fds(void)
{
    if (!syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0))
        return;
    for (int fd = getdtablesize(); --fd > STDERR_FILENO;)
        close(fd);
}

int symbolizer_worker_main(int argc, char **argv, const struct runtime_jobs *upper)
{
    struct ucred parent;
    socklen_t len = sizeof(parent);
    bool is_downloader = argc > 2 && !strcmp(argv[2], WORKER_DOWNLOADER_ARG);

    if (getsockopt(WIRE_WORKER_FD, SOL_SOCKET, SO_PEERCRED, &parent, &len))
        return EXIT_USAGE;
    prctl(PR_SET_NAME, is_downloader ? "cbpfprof-fetch" : "cbpfprof-worker");
    close_inherited_fds();

    AUTO_ERROR struct error *unconfined =
        is_downloader ? download_drop_privileges() : sandbox_enter();

    child_end_with(parent.pid);
    while (serve_one(is_downloader, upper, unconfined)) {
    }
    return EXIT_SUCCESS;
}

#include "capture/capture.h"

#include <stdlib.h>
#include <string.h>

#include "capture/perf/perf_capture.h"
#include "capture/target.h"
#include "host/host.h"

struct capture {
    const struct backend_ops *ops;
    void *state;
    struct backend_traits traits;
};

static struct error *open_with(const struct backend_ops *ops, const struct backend_setup *setup,
                               struct capture **out)
{
    struct capture *capture = xcalloc(1, sizeof(*capture));

    capture->ops = ops;

    struct error *error = ops->open(setup, &capture->state, &capture->traits);

    if (error)
        capture_free(capture);
    else
        *out = capture;
    return error;
}

/* `cause` is why BPF cannot be had. */
static struct error *fall_back(const struct backend_setup *setup, const struct error *cause,
                               struct capture **out)
{
    AUTO_FREE char *lacking = perf_backend_lacks(setup->config);

    if (lacking)
        return error_new("%s (only BPF records %s)", cause->message, lacking);

    AUTO_ERROR struct error *error = open_with(&perf_backend, setup, out);

    if (!error) {
        int without_fix = (int)strcspn(cause->message, ":");

        notice(setup->notices, NOTICE_WARNING,
               "BPF cannot be had (%.*s), so this run uses --backend perf; see `cbpfprof doctor`",
               without_fix, cause->message);
        return NULL;
    }
    if (!host_is_refusal(error->errnum))
        return TAKE(error);
    /* What mends BPF mends perf events too, but there may be an easier way. */
    return error_new("%s%s", cause->message, host_perf_alternative());
}

static struct error *open_bpf(const struct backend_setup *setup, struct capture **out)
{
    AUTO_ERROR struct error *error = open_with(&bpf_backend, setup, out);

    /* An errno from the kernel rarely says what to mend. A failure that nothing about this host
     * explains is a fault, which a fallback would hide. */
    AUTO_ERROR struct error *cause = error && error->errnum ? host_diagnose(error->errnum) : NULL;

    if (!cause)
        return TAKE(error);
    return setup->config->backend == BACKEND_AUTO ? fall_back(setup, cause, out) : TAKE(cause);
}

static struct error *open_perf(const struct backend_setup *setup, struct capture **out)
{
    AUTO_FREE char *lacking = perf_backend_lacks(setup->config);

    if (lacking)
        return error_new("--backend perf cannot record %s: that needs BPF", lacking);

    AUTO_ERROR struct error *error = open_with(&perf_backend, setup, out);

    return error && host_is_refusal(error->errnum) ? host_diagnose_perf(error) : TAKE(error);
}

struct error *capture_open(const struct backend_ops *backend, const struct backend_setup *setup,
                           struct capture **out)
{
    if (backend)
        return open_with(backend, setup, out);
    TRY(host_require_own_proc());
    TRY(target_check(&setup->config->target));
    TRY(setup->config->backend == BACKEND_PERF ? open_perf(setup, out) : open_bpf(setup, out));
    if ((*out)->ops == &perf_backend)
        perf_backend_tell_limits((*out)->state);
    return NULL;
}

void capture_free(struct capture *capture)
{
    if (capture && capture->state)
        capture->ops->close(capture->state);
    free(capture);
}

void capture_follow(struct capture *capture, uint32_t pid)
{
    if (capture->ops->follow)
        capture->ops->follow(capture->state, pid);
}

void capture_set_sampling(struct capture *capture, bool is_sampling)
{
    capture->ops->set_sampling(capture->state, is_sampling);
}

void capture_expect_runtime(struct capture *capture, enum runtime_id runtime)
{
    if (capture->ops->expect_runtime)
        capture->ops->expect_runtime(capture->state, runtime);
}

struct error *capture_set_runtime(struct capture *capture, const struct runtime_process *process)
{
    return capture->ops->set_runtime ? capture->ops->set_runtime(capture->state, process) : NULL;
}

void capture_forget_runtime(struct capture *capture, uint32_t pid)
{
    if (capture->ops->forget_runtime)
        capture->ops->forget_runtime(capture->state, pid);
}

uint64_t capture_drain(struct capture *capture, bool ends_profile)
{
    return capture->ops->drain(capture->state, ends_profile);
}

void capture_read_heap(struct capture *capture, struct heap_reading *out)
{
    if (capture->ops->read_heap)
        capture->ops->read_heap(capture->state, out);
}

void capture_keep_heap(struct capture *capture, uint32_t pid)
{
    if (capture->ops->keep_heap)
        capture->ops->keep_heap(capture->state, pid);
}

const struct backend_traits *capture_traits(const struct capture *capture)
{
    return &capture->traits;
}

uint64_t capture_synced_ns(const struct capture *capture)
{
    return capture->ops->synced_ns(capture->state);
}

struct capture_stats capture_read_stats(const struct capture *capture)
{
    struct capture_stats stats = capture->ops->read_stats(capture->state);

    stats.backend = capture->ops->name;
    return stats;
}

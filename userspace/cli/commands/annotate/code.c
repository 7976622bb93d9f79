/* The worker parses the files. Only a function's bytes come back, to be decoded here. */
#include "cli/commands/annotate/code.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/param.h>

#include "base/file.h"
#include "base/loop.h"
#include "debuginfo/binary_search.h"
#include "symbolize/code/code_reply.h"
#include "symbolize/code/disassembler.h"
#include "symbolize/code/x86_length.h"
#include "symbolize/late_names.h"
#include "worker/worker.h"

#define JOB_TIMEOUT_NS (30 * NS_PER_SECOND)
#define DOWNLOAD_WAIT_NS (60 * NS_PER_SECOND)
#define MAX_OFFSETS 65536

struct finder {
    struct event_base *loop;
    struct worker *worker;
    struct downloads *downloads;
    struct binary_search *search;
    const char *build_id;
    struct bytes request;
    struct bytes reply;
    struct code_reply code; /* points into `reply` */
    struct error *failure;  /* of the latest job */
    bool is_waiting;
};

static void finder_free(struct finder *finder)
{
    binary_search_free(finder->search);
    if (finder->downloads)
        downloads_free(finder->downloads);
    if (finder->worker)
        worker_free(finder->worker);
    loop_release(&finder->loop);
    VEC_FREE(&finder->request);
    VEC_FREE(&finder->reply);
    error_free(finder->failure);
}

static int compare_heat(const void *left, const void *right)
{
    const struct annotated_address *a = left, *b = right;

    return COMPARE(profile_value_add(b->share.self, b->share.calls),
                   profile_value_add(a->share.self, a->share.calls));
}

static void make_request(const struct annotation *annotation, struct bytes *out)
{
    AUTO_VEC VEC(struct annotated_address) hottest = {0};

    VEC_APPEND(&hottest, annotation->addresses.items, annotation->addresses.len);
    VEC_SORT(&hottest, compare_heat);
    hottest.len = MIN(hottest.len, MAX_OFFSETS);
    VEC_FOR_EACH(address, &hottest)
        wire_put_u64(out, address->file_offset);
}

static void on_result(void *context, const struct worker_result *result)
{
    struct finder *finder = context;

    finder->is_waiting = false;
    if (result->outcome == WORKER_REPLIED)
        VEC_APPEND(&finder->reply, result->reply.data, result->reply.len);
    else
        finder->failure = error_new("%s", result->cause);
}

static void on_download_end(void *context)
{
    (void)context; /* await_download looks after each turn of the loop */
}

static struct error *run_loop_once(struct finder *finder)
{
    return event_base_loop(finder->loop, EVLOOP_ONCE) ? error_new("the event loop failed") : NULL;
}

/* Leaves the job's reply in the finder. Sets `*differs` for a binary of another build. */
static struct error *try_file(struct finder *finder, int fd, const char *path, bool *differs)
{
    struct worker_request job = {.job = WORKER_JOB_CODE,
                                 .fds = {fd},
                                 .fd_count = 1,
                                 .input = bytes_span(&finder->request),
                                 .max_reply_bytes = CODE_MAX_REPLY_BYTES,
                                 .timeout_ns = JOB_TIMEOUT_NS,
                                 .done = on_result,
                                 .context = finder};

    finder->reply.len = 0;
    worker_submit(finder->worker, &job);
    for (finder->is_waiting = true; finder->is_waiting;)
        TRY(run_loop_once(finder));
    TRY_CONTEXT(TAKE(finder->failure), "%s", path);
    if (!code_reply_parse(bytes_span(&finder->reply), &finder->code))
        return error_new("%s: " WORKER_MALFORMED_REPLY, path);

    const char *build_id = finder->code.build_id;

    *differs = finder->build_id[0] && strcasecmp(build_id, finder->build_id) != 0;
    if (*differs)
        return error_new(
            "%s is another build: its build ID is %s, and the profile's is %.128s; give "
            "the right file with --binary, or use --no-asm",
            path, build_id[0] ? build_id : "missing", finder->build_id);
    return finder->code.machine ? NULL : error_new("%s is a debug file, which holds no code", path);
}

static void on_overdue(evutil_socket_t fd, short what, void *context)
{
    struct finder *finder = context;

    (void)fd, (void)what;
    downloads_stop_waiting(finder->downloads, finder->search->awaited_download, DOWNLOAD_WAIT_NS);
}

static struct error *await_download(struct finder *finder)
{
    AUTO_EVENT struct event *timer = evtimer_new(finder->loop, on_overdue, finder);

    loop_arm(timer, DOWNLOAD_WAIT_NS);
    while (downloads_state(finder->downloads, finder->search->awaited_download) == DOWNLOAD_RUNNING)
        TRY(run_loop_once(finder));
    return NULL;
}

static struct error *use_given(struct finder *finder, const char *path, struct code_listing *out)
{
    AUTO_FD int fd = file_open_regular(AT_FDCWD, path);
    bool differs;

    if (fd < 0)
        return error_errno(errno, "--binary %s", path);
    TRY(try_file(finder, fd, path, &differs));
    out->path = xstrdup(path);
    return NULL;
}

static struct error *search(struct finder *finder, const struct symbolizer_config *config,
                            const char *path, struct code_listing *out)
{
    AUTO_FD int fd = late_names_open_file(path);
    AUTO_FREE char *build_id = late_names_clean_build_id(finder->build_id);
    AUTO_ERROR struct error *refusal = NULL;

    if (!build_id) {
        out->absence = error_new("the profile has no build ID to check %s against; name the file "
                                 "with --binary",
                                 path);
        return NULL;
    }
    finder->search =
        binary_search_new(&(struct debug_origin){&config->debug, fd, AT_FDCWD, path}, build_id);
    finder->downloads = downloads_new(finder->loop, config->debug.debuginfod_urls, &config->notices,
                                      on_download_end, finder);
    for (struct binary_search *next = finder->search;;) {
        bool differs = false;

        if (!binary_search_next(next, finder->downloads)) {
            if (!next->awaited_download)
                break;
            TRY(await_download(finder));
            continue;
        }

        AUTO_ERROR struct error *unfit =
            try_file(finder, next->candidate_fd, next->candidate_path, &differs);

        if (!unfit) {
            out->path = xstrdup(next->candidate_path);
            return NULL;
        }
        if (differs && !refusal)
            refusal = TAKE(unfit);
    }
    if (!refusal)
        out->absence = error_new("found no binary for %s with build ID %s; name it with --binary",
                                 path, build_id);
    return TAKE(refusal);
}

/* Where the length cannot be told, x86 code is in step again only at a sampled address. */
static struct instruction skip_unknown(const struct annotation *annotation, uint32_t machine,
                                       uint64_t offset, struct span rest)
{
    struct instruction unknown = {.text = "(unknown)"};

    unknown.len = machine == EM_AARCH64 ? MIN(rest.len, 4) : x86_length(rest);
    if (unknown.len)
        return unknown;
    unknown.len = rest.len;
    for (size_t i = annotation_first_address(annotation, offset + 1); i < annotation->addresses.len;
         i++) {
        const struct annotated_address *next = &annotation->addresses.items[i];

        if (next->share.self) {
            unknown.len = MIN(rest.len, next->file_offset - offset);
            break;
        }
    }
    snprintf(unknown.text, sizeof(unknown.text), "(unknown: %zu bytes are not decoded)",
             unknown.len);
    return unknown;
}

static void list_function(struct disassembler *disassembler, uint32_t machine,
                          const struct annotation *annotation, const struct function_code *code,
                          struct code_listing *out)
{
    const uint32_t mapping = 1;
    struct instruction decoded;

    for (size_t at = 0; at < code->bytes.len; at += decoded.len) {
        struct span rest = {code->bytes.data + at, code->bytes.len - at};
        struct code_row row = {.address = code->address + at,
                               .file_offset = code->file_offset + at,
                               .function_address = code->address,
                               .target_location = UINT32_MAX};

        if (!disassembler_decode(disassembler, rest, row.address, &decoded))
            decoded = skip_unknown(annotation, machine, row.file_offset, rest);
        row.len = decoded.len;
        row.text = xstrdup(decoded.text);
        row.target = decoded.target;
        row.location = profile_add_location(out->names, mapping, row.file_offset, FRAME_NATIVE);
        if (row.target && row.target - code->address >= code->bytes.len)
            row.target_location = profile_add_location(
                out->names, mapping, row.target - code->address + code->file_offset, FRAME_NATIVE);
        VEC_PUSH(&out->rows, row);
    }
}

static struct error *list(const struct code_reply *code, const struct annotation *annotation,
                          const struct code_config *config, struct code_listing *out)
{
    AUTO_DISASSEMBLER struct disassembler *disassembler = NULL;
    AUTO_FREE char *path = realpath(out->path, NULL);
    struct late_names_result named;

    TRY(disassembler_open(code->machine, &disassembler));
    out->names = profile_new();

    struct profile_mapping whole_file = {.limit = UINT64_MAX};

    whole_file.path = profile_add_string(out->names, path ?: out->path);
    whole_file.build_id = profile_add_string(out->names, code->build_id);
    profile_add_mapping(out->names, &whole_file);
    for (size_t i = 0; i < code->function_count; i++)
        list_function(disassembler, code->machine, annotation, &code->functions[i], out);
    if (!out->rows.len)
        return error_new("%s does not say where the function ends, or it has over %zu KiB of code",
                         out->path, CODE_MAX_BYTES / KIB);
    return late_names_apply(out->names,
                            &(struct late_names_config){config->symbolizer, .trusts_paths = true,
                                                        .gives_stand_ins = true},
                            &named);
}

struct error *code_listing_read(const struct profile *profile, const struct annotation *annotation,
                                const struct code_config *config, struct code_listing *out)
{
    const struct profile_mapping *mapping = &profile->mappings.items[annotation->function.mapping];
    AUTO(finder_free)
    struct finder finder = {.build_id = profile_string(profile, mapping->build_id)};

    if (!annotation->addresses.len) {
        out->absence = error_new("the profile has no addresses in a binary for this function");
        return NULL;
    }
    TRY(loop_new(&finder.loop));
    finder.worker = worker_new(finder.loop, WORKER_IDLE_NS);
    make_request(annotation, &finder.request);
    TRY(config->binary
            ? use_given(&finder, config->binary, out)
            : search(&finder, &config->symbolizer, profile_string(profile, mapping->path), out));
    if (out->path)
        out->absence = list(&finder.code, annotation, config, out);
    return NULL;
}

void code_listing_free(struct code_listing *listing)
{
    VEC_FOR_EACH(row, &listing->rows)
        free(row->text);
    VEC_FREE(&listing->rows);
    free(listing->path);
    profile_release(&listing->names);
    error_free(listing->absence);
}

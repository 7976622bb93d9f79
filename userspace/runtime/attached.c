#include "runtime/attached.h"

#include <errno.h>
#include <stdlib.h>

#include "base/text.h"

#define ATTACH_MAX_READS 32768
#define ATTACH_MAX_BYTES (32 * MIB)
#define OPERATION_MAX_READS 8192
#define OPERATION_MAX_BYTES (8 * MIB)

struct attached_runtime *attached_new(uint32_t pid, struct runtime_match match,
                                      struct helpers *helpers)
{
    struct attached_runtime *runtime = xcalloc(1, sizeof(*runtime));

    *runtime = (struct attached_runtime){
        .ops = runtimes[match.file->found->runtime],
        .file = match.file,
        .target = {&match.file->found->file, match.load_bias, &runtime->memory},
        .memory = {pid, helpers, .fd = -1, .page_map_fd = -1},
    };
    match.file->users++;
    return runtime;
}

static void forget(struct attached_runtime *runtime)
{
    void *state = TAKE(runtime->attachment.state);

    if (runtime->ops->forget && (state || runtime->is_attached))
        runtime->ops->forget(state);
    runtime->is_attached = false;
}

void attached_free(struct attached_runtime *runtime)
{
    if (!runtime)
        return;
    forget(runtime);
    target_close(&runtime->memory);
    runtime->file->users--;
    free(runtime);
}

enum attach_outcome attached_try(struct attached_runtime *runtime, struct error **refusal)
{
    struct runtime_attachment *attachment = &runtime->attachment;

    *attachment = (struct runtime_attachment){0};
    memcpy(attachment->version, runtime->target.file->version, sizeof(attachment->version));
    if (runtime->memory.fd < 0 && !target_open(&runtime->memory)) {
        if (errno == ETIMEDOUT)
            return ATTACH_EARLY;
        if (errno == ENOENT || errno == ESRCH)
            return ATTACH_GONE;
        *refusal = error_errno(
            errno, "cannot read the memory of process %u%s", runtime->memory.pid,
            errno == EACCES ? ", which takes CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH" : "");
        return ATTACH_REFUSED;
    }
    runtime->memory.reads_left = ATTACH_MAX_READS;
    runtime->memory.bytes_left = ATTACH_MAX_BYTES;
    runtime->memory.was_late = false;

    AUTO_ERROR struct error *error = runtime->ops->attach(&runtime->target, attachment);
    bool is_same_process = target_is_alive(&runtime->memory);

    attachment->version[sizeof(attachment->version) - 1] = '\0';
    runtime->is_attached = !error && !attachment->is_early && !runtime->memory.was_late;
    if (runtime->is_attached && is_same_process)
        return ATTACH_DONE;
    forget(runtime);
    if (!is_same_process)
        return ATTACH_GONE;
    *refusal = runtime->memory.was_late ? NULL : TAKE(error);
    return *refusal ? ATTACH_REFUSED : ATTACH_EARLY;
}

struct target_memory *attached_memory(struct attached_runtime *runtime)
{
    runtime->memory.reads_left = OPERATION_MAX_READS;
    runtime->memory.bytes_left = OPERATION_MAX_BYTES;
    runtime->memory.was_late = false;
    return &runtime->memory;
}

static bool name_frame(struct attached_runtime *runtime, const struct runtime_frame *frame,
                       struct runtime_names *out)
{
    out->is_compiled = out->may_hide_callees = out->has_guess = false;
    out->count = 0;
    for (struct runtime_line *line = out->lines; line < out->lines + RUNTIME_MAX_INLINED; line++) {
        line->function[0] = line->file[0] = '\0';
        line->start_line = line->line = 0;
        line->script.key = 0;
        line->last_position = 0;
    }
    attached_memory(runtime);
    return runtime->ops->name_frame(runtime->attachment.state, &runtime->target, frame, out) &&
           out->count && out->count <= RUNTIME_MAX_INLINED;
}

bool attached_name_frame(struct attached_runtime *runtime, const struct runtime_frame *frame,
                         struct runtime_names *out)
{
    return name_frame(runtime, frame, out) && !runtime->memory.was_late &&
           target_is_alive(&runtime->memory);
}

char *runtime_title(enum runtime_id runtime, const char *version)
{
    AUTO_FREE char *title =
        xasprintf("%s%s%s", runtimes[runtime]->title, *version ? " " : "", version);

    return text_for_terminal(title);
}

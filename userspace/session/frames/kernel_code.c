#include "session/frames/kernel_code.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "symbolize/kernel/kernel_extents.h"

#define MODULES_MAX_BYTES MIB
#define FRAME_NAME_MODULE "[module]"

struct kernel_code {
    struct process_table *processes;
    struct kernel_extents modules;
    int uevent_count_fd; /* moves with each load and unload, and is much cheaper than the list */
    uint64_t uevent_count;
};

/* Says yes where it cannot tell. */
static bool may_have_changed(struct kernel_code *code)
{
    char text[32] = {0};
    uint64_t before = code->uevent_count;

    if (pread(code->uevent_count_fd, text, sizeof(text) - 1, 0) <= 0)
        return true;
    code->uevent_count = strtoull(text, NULL, 10);
    return code->uevent_count != before;
}

static void read_modules(struct kernel_extents *out)
{
    AUTO_BYTES struct bytes text = {0};
    AUTO_ERROR struct error *absent = file_read("/proc/modules", MODULES_MAX_BYTES, &text);

    if (!absent)
        kernel_extents_add_modules(out, (const char *)text.items);
}

struct kernel_code *kernel_code_new(struct process_table *processes)
{
    struct kernel_code *code = xcalloc(1, sizeof(*code));

    code->processes = processes;
    code->uevent_count_fd = open("/sys/kernel/uevent_seqnum", O_RDONLY | O_CLOEXEC);
    may_have_changed(code);
    read_modules(&code->modules);
    return code;
}

void kernel_code_free(struct kernel_code *code)
{
    if (!code)
        return;
    fd_close(&code->uevent_count_fd);
    VEC_FREE(&code->modules);
    free(code);
}

/* Covers the frames that are in the profile, and those of samples that are still on their way. */
static void name_the_past(struct kernel_code *code, struct builder *builder,
                          const struct code_region *region, uint64_t until_ns)
{
    builder_name_kernel_code(builder, region);
    process_table_add_past_kernel_code(code->processes, region, until_ns);
}

void kernel_code_note_event(struct kernel_code *code, struct builder *builder,
                            const struct process_event *event)
{
    if (event->type == KERNEL_CODE_UNLOAD &&
        !process_table_kernel_code(code->processes, event->region.start, event->time_ns))
        name_the_past(code, builder, &event->region, event->time_ns);
}

static void mark_modules_not_in(struct kernel_code *code, struct builder *builder,
                                const struct kernel_extents *modules,
                                const struct kernel_extents *others)
{
    VEC_FOR_EACH(module, modules) {
        struct code_region region = {module->start, module->end, .name = FRAME_NAME_MODULE};
        bool is_in_both = false;

        VEC_FOR_EACH(other, others)
            is_in_both |= other->load_id == module->load_id;
        if (is_in_both)
            continue;
        /* Since Linux 6.4 a module's size also counts data that lies elsewhere. */
        VEC_FOR_EACH(neighbour, modules) {
            if (region.start < neighbour->start && neighbour->start < region.end)
                region.end = neighbour->start;
        }
        name_the_past(code, builder, &region, process_table_now_ns(code->processes));
    }
}

void kernel_code_review_modules(struct kernel_code *code, struct builder *builder)
{
    if (!may_have_changed(code))
        return;

    AUTO_VEC struct kernel_extents before = code->modules;

    code->modules = (struct kernel_extents){0};
    read_modules(&code->modules);
    mark_modules_not_in(code, builder, &before, &code->modules);
    /* Another may have come and gone in a new one's place since the last look. */
    mark_modules_not_in(code, builder, &code->modules, &before);
}

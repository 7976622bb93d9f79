#include "runtime/inspect_job.h"

#include <stdio.h>

#include "arch/arch.h"
#include "runtime/symbols.h"

static void list_code_segments(const struct elf_file *elf, struct inspection *out)
{
    size_t count = 0;

    VEC_FOR_EACH(segment, &elf->segments) {
        if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X) &&
            count < INSPECTION_MAX_SEGMENTS)
            out->segments[count++] =
                (struct code_segment){segment->p_offset, segment->p_filesz, segment->p_vaddr};
    }
}

/* A bit for each runtime that has a marker in the file. */
static uint32_t find_markers(const struct elf_file *elf, uint32_t ignored)
{
    struct wanted_symbol markers[RUNTIME_COUNT * RUNTIME_MAX_MARKERS];
    uint32_t owners[ARRAY_LEN(markers)];
    size_t count = 0;
    uint32_t marked = 0;

    for (uint32_t runtime = 0; runtime < RUNTIME_COUNT; runtime++) {
        for (size_t i = 0; i < RUNTIME_MAX_MARKERS && runtimes[runtime]->markers[i]; i++) {
            owners[count] = runtime;
            markers[count++].name = runtimes[runtime]->markers[i];
        }
    }
    runtime_find_symbols(elf, markers, count);
    for (size_t i = 0; i < count; i++)
        marked |= (uint32_t)markers[i].is_found << owners[i];
    return marked & ~ignored;
}

static void inspect_for(const struct elf_file *elf, uint32_t runtime, struct inspection *out)
{
    AUTO_ERROR struct error *refusal = runtimes[runtime]->inspect(elf, &out->file);

    out->runtime = runtime;
    out->file.is_present |= refusal != NULL;
    if (out->file.is_present && (!elf->is_64_bit || elf->machine != ARCH_ELF_MACHINE))
        snprintf(out->refusal, sizeof(out->refusal), "it is not a 64-bit build for " ARCH_NAME);
    else if (refusal)
        snprintf(out->refusal, sizeof(out->refusal), "%s", refusal->message);
}

struct error *inspect_job(const int *fds, struct span input, struct bytes *reply)
{
    struct cursor request = cursor_over(input);
    uint32_t ignored = cursor_u32(&request);
    AUTO_ELF_FILE struct elf_file elf = {0};
    AUTO_FREE struct inspection *best = xcalloc(1, sizeof(*best));

    if (request.failed)
        return error_new("the worker process got a malformed request");

    /* What is not ELF holds no runtime. */
    AUTO_ERROR struct error *unreadable = elf_file_open(fds[0], &elf);
    uint32_t marked = unreadable ? 0 : find_markers(&elf, ignored);

    /* Of several runtimes in one file, the first that is supported is walked. */
    for (; marked && (!best->file.is_present || *best->refusal); marked &= marked - 1) {
        AUTO_FREE struct inspection *found = xcalloc(1, sizeof(*found));

        inspect_for(&elf, (uint32_t)__builtin_ctz(marked), found);
        if (found->file.is_present && (!best->file.is_present || !*found->refusal))
            *best = *found;
    }
    list_code_segments(&elf, best);
    VEC_APPEND(reply, best, sizeof(*best));
    return NULL;
}

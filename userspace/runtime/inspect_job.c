#include "runtime/inspect_job.h"

#include <stdio.h>

#include "arch/arch.h"

#define X(id, folder) | 1u << RUNTIME_##id
static const uint32_t ported_runtimes = 0 ARCH_RUNTIMES(X);
#undef X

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

struct error *inspect_job(const int *fds, struct span input, struct bytes *reply)
{
    struct cursor request = cursor_over(input);
    uint32_t runtime = cursor_u32(&request);
    AUTO_ELF_FILE struct elf_file elf = {0};
    AUTO_FREE struct inspection *found = xcalloc(1, sizeof(*found));

    if (request.failed || runtime >= RUNTIME_COUNT)
        return error_new("the worker process got a malformed request");
    TRY(elf_file_open(fds[0], &elf));

    AUTO_ERROR struct error *refusal = runtimes[runtime]->inspect(&elf, &found->file);

    if (!refusal && found->file.is_present && !elf.is_64_bit)
        refusal = error_new("it is a 32-bit build");
    if (!refusal && found->file.is_present && elf.machine != ARCH_ELF_MACHINE)
        refusal = error_new("it is not built for " ARCH_NAME);
    if (!refusal && found->file.is_present && !(ported_runtimes >> runtime & 1))
        refusal = error_new("it has no walker for " ARCH_NAME);
    if (refusal) {
        found->file.is_present = true;
        snprintf(found->refusal, sizeof(found->refusal), "%s", refusal->message);
    }
    list_code_segments(&elf, found);
    VEC_APPEND(reply, found, sizeof(*found));
    return NULL;
}

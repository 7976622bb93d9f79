/* Perl's operations. docs/runtimes/perl.md describes what they give. */
#include <stdlib.h>
#include <string.h>

#include "arch/arch.h"
#include "base/text.h"
#include "runtime/perl/calls.h"
#include "runtime/perl/names.h"

#define LINKS_MAX_FOLLOWED 64
#define OPS_BEFORE_STATEMENT 190 /* `nextstate` is a little past this in the list of ops */
#define OPS_SEARCHED 64

/* On x86-64, glibc has the values of a thread's first keys here, each after a word of its own. */
#define GLIBC_KEYS_OFFSET 0x310
#define GLIBC_FIRST_KEYS 32

extern const struct replay_walker perl_walker;

static bool is_usual_file(const char *file_name)
{
    return text_starts_with(file_name, "perl") || text_starts_with(file_name, "libperl.");
}

/* The last of a list that is linked by the word at `link`; 0 where the list is broken or long. */
static uint64_t find_last(struct target_memory *memory, uint64_t item, size_t link)
{
    for (size_t step = 0; step < LINKS_MAX_FOLLOWED; step++) {
        uint64_t next;

        if (!target_read(memory, item + link, &next, sizeof(next)))
            break;
        if (!next)
            return item;
        item = next;
    }
    return 0;
}

/* The offset depends on the C library. The member heads a list that ends in the member after it. */
static uint16_t find_jump(struct target_memory *memory, uint64_t interpreter, uint16_t from)
{
    for (uint16_t at = from; at < PERL_INTERPRETER_READ_BYTES; at += sizeof(uint64_t)) {
        uint64_t member = interpreter + at;

        if (find_last(memory, target_u64(memory, member), 0) == member + sizeof(uint64_t))
            return at;
    }
    return 0;
}

static uint32_t find_statement_op(const struct runtime_target *target)
{
    uint64_t names = target->load_bias + perl_build_of(target)->op_names;
    char name[sizeof("nextstate") + 1];

    for (uint32_t op = OPS_BEFORE_STATEMENT; op < OPS_BEFORE_STATEMENT + OPS_SEARCHED; op++) {
        if (target_string(target->memory, target_u64(target->memory, names + op * sizeof(uint64_t)),
                          name, sizeof(name)) &&
            !strcmp(name, "nextstate"))
            return op;
    }
    return 0;
}

static struct thread_local locate_interpreter(const struct runtime_target *target)
{
    const struct perl_build *build = perl_build_of(target);
    uint32_t key = target_u32(target->memory, target->load_bias + build->key);
    struct thread_local found;

    if (thread_block_locate(&build->block, target, build->context_offset, &found))
        return found;
    if (ARCH_ELF_MACHINE == EM_X86_64 && key < GLIBC_FIRST_KEYS)
        return (struct thread_local){.offset = GLIBC_KEYS_OFFSET + 16 * key + 8};
    return (struct thread_local){0};
}

/* The outermost stack's values are also a member of the interpreter, and *_ is called main::_. */
static bool is_laid_out(const struct runtime_target *target, uint64_t interpreter)
{
    const struct perl_release *release = &perl_build_of(target)->release;
    struct target_memory *memory = target->memory;
    uint64_t stack = find_last(memory, target_u64(memory, interpreter + release->walk.stack),
                               offsetof(struct perl_stack, outer));
    uint64_t values = target_u64(memory, interpreter + release->main_values);
    char name[RUNTIME_TEXT_BYTES];

    return values && values == target_u64(memory, stack) &&
           perl_glob_name(target, target_u64(memory, interpreter + release->default_glob), name) &&
           !strcmp(name, "main::_");
}

static struct error *attach(const struct runtime_target *target, struct runtime_attachment *out)
{
    const struct perl_build *build = perl_build_of(target);
    uint64_t interpreter = target_u64(target->memory, target->load_bias + build->first_interpreter);
    struct perl_layout layout = {.first_interpreter = interpreter,
                                 .interpreter_bytes = build->interpreter_bytes,
                                 .offsets = build->release.walk};

    if (layout.offsets.context_bytes > PERL_CONTEXT_MAX_BYTES)
        return error_new("what was learned from its file is malformed");

    /* An interpreter gets *_ only when it starts to parse, and loses it when it is destroyed. */
    uint64_t glob = interpreter + build->release.default_glob;

    out->is_early = !target_u64(target->memory, glob);
    if (out->is_early)
        return NULL;

    struct perl_process process = {find_statement_op(target)};

    if (!process.statement_op || !is_laid_out(target, interpreter)) {
        out->is_early = !target_u64(target->memory, glob);
        return out->is_early ? NULL
                             : error_new("its interpreter is not laid out as that of its version");
    }

    /* The list changes while it is read. */
    layout.offsets.jump = find_jump(target->memory, interpreter, layout.offsets.stack);
    out->is_early = !layout.offsets.jump;
    layout.interpreter = locate_interpreter(target);
    memcpy(out->layout, &layout, sizeof(layout));
    out->state = xmemdup(&process, sizeof(process));
    return NULL;
}

const struct runtime_ops perl_runtime = {
    .name = "perl",
    .off_flag = "no-perl",
    .title = "Perl",
    .frame_runtime = FRAME_RUNTIME_PERL,
    .markers = {"Perl_runops_standard"},
    .is_usual_file = is_usual_file,
    .is_often_a_plugin = true,
    .inspect = perl_inspect,
    .attach = attach,
    .walker = &perl_walker,
    .name_frame = perl_name_frame,
    .place = perl_place,
    .forget = free,
};

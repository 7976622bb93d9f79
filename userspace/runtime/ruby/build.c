#include "runtime/ruby/build.h"

#include <sys/param.h>

#include "arch/arch.h"
#include "runtime/ruby/layout.h"
#include "runtime/symbols.h"

_Static_assert(sizeof(struct ruby_build) <= sizeof(uint64_t[RUNTIME_FACTS_WORDS]), "the facts fit");

/* From each release's vm_core.h and its collector. Both architectures have the same. */
static const struct ruby_release releases[] = {
    {3, 1, .frame_bytes = 64, .context_machine = 144, .thread_context = 40, .body_lines = 120,
     .body_method = 176, RUBY_CLASS_HAS_TABLE, .page_bits = 14, .page_start = 32,
     .has_small_slots = true, .advances_pc_later = true},
    {3, 2, .frame_bytes = 64, .context_machine = 152, .thread_context = 48, .body_lines = 112,
     .body_method = 168, RUBY_CLASS_HAS_SHAPE, .page_bits = 16, .page_start = 32,
     .advances_pc_later = true},
    {3, 3, .frame_bytes = 56, .context_machine = 152, .thread_context = 48, .body_lines = 112,
     .body_method = 168, RUBY_CLASS_HAS_MEMBERS, .page_bits = 16, .page_start = 32},
    {3, 4, .frame_bytes = 56, .context_machine = 144, .thread_context = 48, .body_lines = 112,
     .body_method = 168, RUBY_CLASS_HAS_MEMBERS, .page_bits = 16, .page_start = 40},
    {4, 0, .frame_bytes = 56, .context_machine = 176, .thread_context = 48, .body_lines = 112,
     .body_method = 176, RUBY_CLASS_HAS_MEMBERS, .page_bits = 16, .page_start = 40},
};

enum symbol {
    VERSION,
    API_VERSION,
    COMPLEX_CLASS,
    CURRENT_CONTEXT,
    VM_POINTER,
    VM_EXEC,
    ISEQ_EVAL,
    DURING_GC,
    SYMBOL_COUNT
};

const struct ruby_release *ruby_release_of(const struct ruby_build *build)
{
    for (size_t i = 0; i < ARRAY_LEN(releases); i++) {
        if (releases[i].major == build->major && releases[i].minor == build->minor)
            return &releases[i];
    }
    return NULL;
}

static void find_segments(const struct elf_file *file, struct ruby_build *build)
{
    VEC_FOR_EACH(segment, &file->segments) {
        struct ruby_range range = {segment->p_vaddr, segment->p_filesz};

        if (segment->p_type != PT_LOAD)
            continue;
        if (ruby_range_holds(range, build->loop.entry.start))
            build->engine = range;
        if (segment->p_flags & PF_W)
            build->data = range;
    }
}

/* From 3.3 a stripped file does not name the variable. It starts as 0, so it is one of the few
 * words of .tbss, and the walker tries them all. */
static bool find_context_slots(const struct elf_file *file, const struct wanted_symbol *variable,
                               struct ruby_build *build)
{
    VEC_FOR_EACH(segment, &file->segments) {
        if (segment->p_type != PT_TLS)
            continue;
        build->context_slots = roundup(segment->p_filesz, sizeof(uint64_t));
        build->context_slot_count = (segment->p_memsz - build->context_slots) / sizeof(uint64_t);
    }
    if (variable->is_found) {
        build->context_slots = variable->address;
        build->context_slot_count = 1;
    }
    return build->context_slot_count - 1 < RUBY_MAX_CONTEXT_SLOTS &&
           thread_block_find(file, &build->thread_block);
}

struct error *ruby_inspect(const struct elf_file *file, struct runtime_file *out)
{
    struct ruby_build *build = (struct ruby_build *)out->facts;
    struct wanted_symbol symbols[SYMBOL_COUNT] = {
        [VERSION] = {.name = "ruby_version"},
        [API_VERSION] = {.name = "ruby_api_version"},
        [COMPLEX_CLASS] = {.name = "rb_cComplex"},
        [CURRENT_CONTEXT] = {.name = "ruby_current_ec"},
        [VM_POINTER] = {.name = "ruby_current_vm_ptr"},
        [VM_EXEC] = {.name = "rb_vm_exec"},
        [ISEQ_EVAL] = {.name = "rb_iseq_eval"},
        [DURING_GC] = {.name = "rb_during_gc"},
    };
    uint32_t version[2];

    runtime_find_symbols(file, symbols, SYMBOL_COUNT);
    out->is_present = true;
    if (!runtime_read_file(file, symbols[VERSION].address, out->version,
                           MIN(symbols[VERSION].size, sizeof(out->version) - 1)))
        out->version[0] = '\0';
    if (!file->is_64_bit || file->machine != ARCH_ELF_MACHINE)
        return error_new("it is not built for " ARCH_NAME);
    if (!symbols[API_VERSION].is_found || !symbols[COMPLEX_CLASS].is_found ||
        !runtime_read_file(file, symbols[API_VERSION].address, version, sizeof(version)))
        return error_new("it does not export ruby_api_version and rb_cComplex");
    build->major = version[0];
    build->minor = version[1];
    if (!ruby_release_of(build))
        return error_new("only versions 3.1 to 4.0 are known");
    if (!ruby_find_loop(file, symbols[VM_EXEC].address, symbols[ISEQ_EVAL].address, &build->loop))
        return error_new("its interpreter's loop was not found");
    if (!find_context_slots(file, &symbols[CURRENT_CONTEXT], build))
        return error_new("its threads' execution context was not found");
    find_segments(file, build);
    ruby_find_collector(file,
                        (struct ruby_range){symbols[DURING_GC].address, symbols[DURING_GC].size},
                        &build->collector);
    build->vm_pointer = symbols[VM_POINTER].address;
    build->complex_class = symbols[COMPLEX_CLASS].address;
    return NULL;
}

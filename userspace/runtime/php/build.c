#include "runtime/php/build.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "arch/arch.h"
#include "runtime/php/witness.h"
#include "runtime/symbols.h"
#include "unwind/cfi_file.h"

#define SEARCH_MAX_BYTES (256 * MIB)
#define SEARCH_STEP_BYTES (64 * KIB)
#define TEXT_BYTES 64

/* The engine refuses a module whose build ID, such as "API20220829,NTS", differs from its own,
 * because that ID stands for the layout. */
#define BUILD_ID_PREFIX "API20"
#define VERSION_PREFIX "X-Powered-By: PHP/"

static const struct {
    unsigned long api;
    struct php_layout layout;
} known[] = {
#include "runtime/php/layouts.inc"
};

_Static_assert(sizeof(struct php_build) <= sizeof(uint64_t[RUNTIME_FACTS_WORDS]), "the facts fit");

struct marks {
    char build_id[TEXT_BYTES];
    char version[TEXT_BYTES];
};

/* Keeps the first short string that starts with `prefix` and then a digit. */
static void find_text(const char *bytes, size_t len, const char *prefix, char out[TEXT_BYTES])
{
    const char *end = bytes + len;
    size_t prefix_len = strlen(prefix);

    for (const char *at = bytes; !*out && (at = memmem(at, (size_t)(end - at), prefix, prefix_len));
         at++) {
        const char *nul = memchr(at, '\0', MIN((size_t)(end - at), TEXT_BYTES));

        if (nul && at[prefix_len] >= '0' && at[prefix_len] <= '9')
            memcpy(out, at, (size_t)(nul - at) + 1);
    }
}

static void search(const struct elf_file *file, const GElf_Phdr *segment, size_t *budget,
                   struct marks *out)
{
    AUTO_FREE char *bytes = xcalloc(SEARCH_STEP_BYTES + TEXT_BYTES, 1);

    for (uint64_t done = 0; done < segment->p_filesz && *budget; done += SEARCH_STEP_BYTES) {
        size_t len =
            elf_file_read(file, segment->p_offset + done, bytes, SEARCH_STEP_BYTES + TEXT_BYTES);

        *budget -= SEARCH_STEP_BYTES;
        find_text(bytes, len, BUILD_ID_PREFIX, out->build_id);
        find_text(bytes, len, VERSION_PREFIX, out->version);
        if (!len || (*out->build_id && *out->version))
            *budget = 0;
    }
}

/* Some linkers put constants with the code, so that is searched too, but last. */
static void find_marks(const struct elf_file *file, struct marks *out)
{
    static const uint32_t permissions[] = {PF_R, PF_R | PF_X};
    size_t budget = SEARCH_MAX_BYTES;

    for (size_t i = 0; i < ARRAY_LEN(permissions); i++) {
        VEC_FOR_EACH(segment, &file->segments) {
            if (budget && segment->p_type == PT_LOAD && segment->p_flags == permissions[i])
                search(file, segment, &budget, out);
        }
    }
}

static struct error *find_layout(const char *build_id, bool is_thread_safe, struct php_layout *out)
{
    if (!*build_id)
        return error_new("it does not say which build it is");

    char *options;
    unsigned long api = strtoul(build_id + strlen("API"), &options, 10);

    if (strstr(options, ",debug"))
        return error_new("it is a debug build");
    if (strcmp(options, is_thread_safe ? ",TS" : ",NTS") != 0)
        return error_new(
            "its build ID has options that are not known, or that its symbols contradict");
    for (size_t i = 0; i < ARRAY_LEN(known); i++) {
        if (known[i].api == api) {
            *out = known[i].layout;
            out->is_thread_safe = is_thread_safe;
            return NULL;
        }
    }
    return error_new("the layout of its engine, API %lu, is not known", api);
}

/* Takes the rule that covers the longest stretch of the loop, in the chunk that has its middle. */
static void find_loop_body(const struct elf_file *file, const struct wanted_symbol *loop,
                           struct php_layout *out)
{
    uint64_t middle = loop->address + loop->size / 2;
    struct elf_range range = elf_file_range_at(file, middle);
    uint64_t chunk_address = middle - range.offset % CHUNK_BYTES;
    AUTO_CFI_FILE struct cfi_file cfi = {0};
    uint64_t longest = 1;

    if (!range.size_bytes)
        return;
    cfi_file_open(file, &cfi);

    AUTO_FREE struct unwind_table *table =
        cfi_file_table(&cfi, (uint32_t)(range.offset >> CHUNK_SHIFT));
    const struct unwind_row *rows = unwind_table_rows(table);

    for (uint32_t i = 0; i < table->row_count; i++) {
        const struct unwind_rule *rule = &table->rules[rows[i].rule];
        uint64_t next = i + 1 < table->row_count ? rows[i + 1].offset : CHUNK_BYTES;
        uint64_t start = MAX(chunk_address + rows[i].offset, loop->address);
        uint64_t end = MIN(chunk_address + next, loop->address + loop->size);

        if (end <= start + longest || rule->kind != RULE_OFFSET ||
            (rule->base != ARCH_SP_REGISTER && rule->base != ARCH_FP_REGISTER))
            continue;
        longest = end - start;
        out->loop_body = start + 1; /* as a return address */
        out->loop_return_offset = (uint32_t)rule->cfa_offset - (uint32_t)sizeof(uint64_t);
        out->loop_has_frame_pointer = rule->base == ARCH_FP_REGISTER;
    }
    /* On arm64 the JIT's code lowers the stack pointer, and keeps the loop's frame record. */
    if (ARCH_HAS_LINK_REGISTER) {
        out->loop_return_offset = offsetof(struct frame_record, return_address);
        out->loop_has_frame_pointer = true;
    }
}

static struct php_code code_of(const struct wanted_symbol *function)
{
    return (struct php_code){function->address, function->size};
}

struct error *php_build_inspect(const struct elf_file *file, struct runtime_file *out)
{
    enum {
        LOOP,
        GLOBALS,
        THREAD_GLOBALS,
        THREAD_GLOBALS_ID,
        FIBER_START,
        CALLERS,
        FREERS = CALLERS + PHP_LOOP_CALLERS,
        SWITCHERS = FREERS + PHP_FREERS
    };
    struct wanted_symbol symbols[] = {
        [LOOP] = {.name = "execute_ex"},
        [GLOBALS] = {.name = "executor_globals"},
        [THREAD_GLOBALS] = {.name = "executor_globals_offset"},
        [THREAD_GLOBALS_ID] = {.name = "executor_globals_id"}, /* all that there was before 7.4 */
        [FIBER_START] = {.name = "make_fcontext"},
        [CALLERS] = {.name = "zend_execute"},
        {.name = "zend_call_function"},
        {.name = "zend_generator_resume"},
        [FREERS] = {.name = "zend_objects_store_del"},
        {.name = "zend_gc_collect_cycles"},
        {.name = "_php_stream_free"},
        [SWITCHERS] = {.name = "zend_fiber_switch_context"},
        {.name = "jump_fcontext"},
    };
    struct php_build *build = (struct php_build *)out->facts;
    struct marks marks = {0};

    runtime_find_symbols(file, symbols, ARRAY_LEN(symbols));
    out->is_present = symbols[LOOP].is_found &&
                      (symbols[GLOBALS].is_found || symbols[THREAD_GLOBALS_ID].is_found);
    if (!out->is_present)
        return NULL;
    find_marks(file, &marks);
    if (*marks.version) {
        const char *version = marks.version + strlen(VERSION_PREFIX);

        snprintf(out->version, sizeof(out->version), "%.*s", (int)strspn(version, "0123456789."),
                 version);
    }
    if (!file->is_64_bit)
        return error_new("it is a 32-bit build");

    bool is_thread_safe = !symbols[GLOBALS].is_found;
    const struct wanted_symbol *globals = &symbols[is_thread_safe ? THREAD_GLOBALS : GLOBALS];

    TRY(find_layout(marks.build_id, is_thread_safe, &build->layout));
    if (!globals->is_found)
        return error_new("it does not export %s", globals->name);
    TRY(php_witness_check(file, &build->layout, is_thread_safe ? 0 : globals->address));
    TRY(php_globals_find(file, globals, &build->layout, &build->globals));
    VEC_FOR_EACH(segment, &file->segments) {
        if (segment->p_type == PT_LOAD &&
            symbols[LOOP].address - segment->p_vaddr < segment->p_memsz)
            build->layout.engine = (struct php_code){segment->p_vaddr, segment->p_memsz};
    }
    for (size_t i = 0; i < PHP_LOOP_CALLERS; i++)
        build->layout.loop_callers[i] = code_of(&symbols[CALLERS + i]);
    for (size_t i = 0; i < PHP_FREERS; i++)
        build->freers[i] = code_of(&symbols[FREERS + i]);
    for (size_t i = 0; i < PHP_SWITCHERS; i++)
        build->switchers[i] = code_of(&symbols[SWITCHERS + i]);

    /* Other kinds of loop call their handlers and the JIT's code, and use other registers. */
    build->layout.loop_has_registers = php_witness_is_hybrid(file);
    if (build->layout.loop_has_registers)
        find_loop_body(file, &symbols[LOOP], &build->layout);
    build->layout.saved = php_witness_saved_registers(file);
    if (build->layout.saved.return_address && build->layout.globals_context) {
        build->layout.fiber_start = code_of(&symbols[FIBER_START]);
        build->layout.fiber_switch = code_of(&symbols[SWITCHERS]);
    }
    loop_code_find(file, "zend_call_function", &build->call_function);
    loop_code_find(file, "execute_ex", &build->loop);
    return NULL;
}

#include "runtime/beam/build.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/symbols.h"

#define SEGMENT_MAX_BYTES (64 * MIB)
#define BANNER_MAX_BYTES 256

/* On arm64, Process has no member for a frame pointer. */
#define IN_PROCESS(offset) ((offset) - (BEAM_IS_ARM64 ? 8 : 0))

static const struct beam_release releases[] = {
    {25, IN_PROCESS(128), IN_PROCESS(256), 96, 4 * MIB, false},
    {26, IN_PROCESS(128), IN_PROCESS(256), 96, 4 * MIB, false},
    {27, IN_PROCESS(192), IN_PROCESS(248), 136, 32 * MIB, false},
    {28, IN_PROCESS(192), IN_PROCESS(248), 152, 32 * MIB, true},
    {29, IN_PROCESS(192), IN_PROCESS(248), 152, 32 * MIB, true},
};

const struct beam_release *beam_release_find(uint64_t number)
{
    for (size_t i = 0; i < ARRAY_LEN(releases); i++) {
        if (releases[i].number == number)
            return &releases[i];
    }
    return NULL;
}

/* The format of system_info(system_version), as in "Erlang/OTP 27%s [erts-15.2.7] ... [jit:ns%s]".
 */
static void find_banner(const char *bytes, size_t len, char banner[BANNER_MAX_BYTES])
{
    static const char start[] = "Erlang/OTP ";

    for (const char *at = bytes;
         !*banner && (at = memmem(at, len - (size_t)(at - bytes), start, strlen(start))); at++) {
        snprintf(banner, BANNER_MAX_BYTES, "%.*s", BANNER_MAX_BYTES - 1, at + strlen(start));
        if (!strstr(banner, "[erts-"))
            *banner = '\0';
    }
}

static void find_text(const char *bytes, size_t len, uint64_t base, const char *text, uint64_t *out)
{
    const char *found = memmem(bytes, len, text, strlen(text) + 1);

    if (found && !*out)
        *out = base + (uint64_t)(found - bytes);
}

static void read_segments(const struct elf_file *file, struct beam_build *build,
                          char banner[BANNER_MAX_BYTES])
{
    size_t budget = SEGMENT_MAX_BYTES;

    VEC_FOR_EACH(segment, &file->segments) {
        struct beam_range range = {segment->p_vaddr, segment->p_memsz};

        if (segment->p_type != PT_LOAD)
            continue;
        if (segment->p_flags & PF_X && range.bytes > build->code.bytes)
            build->code = range;
        if (segment->p_flags & PF_W && range.bytes > build->data.bytes)
            build->data = range;

        size_t len = MIN(segment->p_filesz, budget);
        AUTO_FREE char *bytes = xcalloc(len + 1, 1);

        budget -= len;
        len = elf_file_read(file, segment->p_offset, bytes, len);
        find_banner(bytes, len, banner);
        find_text(bytes, len, range.start, "Scheduler thread number %beu terminated\n",
                  &build->exit_message);
        find_text(bytes, len, range.start, "atom_tab", &build->atom_table_name);
    }
}

static void read_symbols(const struct elf_file *file, struct beam_build *build)
{
    struct wanted_symbol symbols[] = {
        {.name = "erts_aligned_scheduler_data"},
        {.name = "erts_code_purger"},
        {.name = "erts_dirty_process_main"},
    };

    runtime_find_symbols(file, symbols, ARRAY_LEN(symbols));
    build->schedulers = symbols[0].address;
    build->code_purger = symbols[1].address;
    build->dirty_loop = (struct beam_range){symbols[2].address, symbols[2].size};
}

struct error *beam_build_inspect(const struct elf_file *file, struct runtime_file *out)
{
    struct beam_build *build = (struct beam_build *)out->facts;
    char banner[BANNER_MAX_BYTES] = "";

    read_segments(file, build, banner);
    out->is_present = true;
    if (!*banner)
        return error_new("it does not say which release it is");
    build->release = strtoul(banner, NULL, 10);

    const char *erts = strstr(banner, "[erts-") + strlen("[erts-");

    snprintf(out->version, sizeof(out->version), "OTP %u (erts %.*s)", (unsigned)build->release,
             (int)MIN(strspn(erts, "0123456789."), 20), erts);
    if (!beam_release_find(build->release))
        return error_new("only OTP %u to %u are supported", releases[0].number,
                         releases[ARRAY_LEN(releases) - 1].number);
    if (file->machine != ARCH_ELF_MACHINE || !file->is_64_bit)
        return error_new("it is not built for " ARCH_NAME);
    if (!strstr(banner, "[jit"))
        return error_new("it is built without the JIT");
    if (strstr(banner, "[debug-compiled]") || strstr(banner, "[lock-"))
        return error_new("builds for debugging and for counting locks are not supported");
    if (!build->exit_message || !build->atom_table_name || build->data.bytes > BEAM_DATA_MAX_BYTES)
        return error_new("it is not laid out as an emulator of that release is");
    read_symbols(file, build);
    return NULL;
}

#include "symbolize/functions_job.h"

#include "arch/arch.h"
#include "base/u64_list.h"
#include "elf/go_table.h"
#include "elf/symbol_table.h"
#include "elf/symbol_versions.h"
#include "symbolize/demangle.h"
#include "symbolize/dwarf/debug_file.h"
#include "symbolize/dwarf/source.h"
#include "symbolize/function_list.h"

struct job {
    struct elf_file binary;
    struct elf_file debug_file;
    struct elf_file mini_debug;
    struct symbol_versions versions;
    struct u64_list go_starts;
    struct function_writer writer;
};

static void job_release(struct job *job)
{
    elf_file_close(&job->binary);
    debug_file_close(&job->debug_file);
    debug_file_close(&job->mini_debug);
    symbol_versions_free(&job->versions);
    VEC_FREE(&job->go_starts);
    function_writer_close(&job->writer);
}

static const char *machine_name(uint16_t machine)
{
    switch (machine) {
    case EM_X86_64:
        return "x86-64";
    case EM_386:
        return "32-bit x86";
    case EM_AARCH64:
        return "arm64";
    case EM_ARM:
        return "32-bit Arm";
    case EM_RISCV:
        return "RISC-V";
    default:
        return "another architecture";
    }
}

/* A breakpoint anywhere but in code would damage the target's data. */
static void offer(struct job *job, uint64_t address, uint32_t flags, const char *symbol,
                  const char *version)
{
    VEC_FOR_EACH(segment, &job->binary.segments) {
        uint64_t distance = address - segment->p_vaddr;

        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X && distance < segment->p_filesz) {
            function_writer_offer(&job->writer, segment->p_offset + distance, flags, symbol,
                                  version);
            return;
        }
    }
}

static void list_go_functions(struct job *job)
{
    AUTO_GO_TABLE struct go_table *table = go_table_open(&job->binary);
    struct go_function function;
    char name[ELF_NAME_MAX_BYTES];

    for (uint32_t i = 0; table && go_table_function(table, i, &function); i++) {
        go_table_name(table, function.name, name);
        VEC_PUSH(&job->go_starts, function.start);
        offer(job, function.start,
              FUNCTION_IS_GO | (function.flags & GO_ASSEMBLY ? 0 : FUNCTION_HAS_GO_ABI), name, "");
    }
    u64_list_sort_unique(&job->go_starts);
}

static bool is_go_function(const struct job *job, uint64_t address)
{
    size_t i = u64_list_lower_bound(&job->go_starts, address);

    return i < job->go_starts.len && job->go_starts.items[i] == address;
}

/* .dynsym has its versions in a table, and .symtab in its names. */
static void list_symbols(struct job *job, const struct elf_file *file, struct symbol_table table,
                         const struct symbol_versions *versions)
{
    struct elf_stream stream = {
        .file = file, .left = table.symbols, .entry_bytes = symbol_table_entry_bytes(file)};
    char name[ELF_NAME_MAX_BYTES], listed_version[ELF_NAME_MAX_BYTES];
    struct cursor entry;

    if (!table.symbols.size_bytes || !elf_file_holds(file, table.symbols))
        return;
    for (uint64_t i = 0; elf_stream_next(&stream, &entry); i++) {
        GElf_Sym symbol = symbol_table_decode(file, entry);
        unsigned type = GELF_ST_TYPE(symbol.st_info);

        if ((type != STT_FUNC && type != STT_GNU_IFUNC) || symbol.st_shndx == SHN_UNDEF ||
            is_go_function(job, symbol.st_value))
            continue;
        elf_file_string(file, table.strings, symbol.st_name, name);

        char *at = strchrnul(name, '@');
        const char *version = at + strspn(at, "@");
        bool is_old = version == at + 1;

        *at = '\0';
        if (versions) {
            is_old = symbol_versions_get(file, versions, i, listed_version);
            version = listed_version;
        }
        offer(job, symbol.st_value,
              (type == STT_GNU_IFUNC ? FUNCTION_IS_IFUNC : 0) |
                  (is_old ? FUNCTION_IS_OLD_VERSION : 0),
              name, version);
    }
}

static bool list_full_table(struct job *job, const struct elf_file *file)
{
    struct symbol_table table = symbol_table_full(file);

    list_symbols(job, file, table, NULL);
    return table.symbols.size_bytes;
}

static struct error *open_binary(int fd, struct elf_file *binary)
{
    AUTO_ERROR struct error *failure = elf_file_open(fd, binary);
    GElf_Ehdr header;

    if (binary->elf && gelf_getehdr(binary->elf, &header) && header.e_type == ET_REL)
        return error_new("an object file is not linked yet: name the program or library");
    TRY(TAKE(failure));
    if (binary->machine != ARCH_ELF_MACHINE || !binary->is_64_bit)
        return error_new("its code is for %s, and probes here take 64-bit %s",
                         machine_name(binary->machine), machine_name(ARCH_ELF_MACHINE));
    if (binary->is_debug_only)
        return error_new("a debug file holds no code: name the program or library itself");
    return NULL;
}

static bool is_named(const char *symbol, const char *word)
{
    AUTO_FREE char *name = demangle_symbol(symbol);
    AUTO_FREE char *signature = demangle_signature(symbol);
    struct listed_function function = {
        .symbol = symbol, .version = "", .name = name, .signature = signature};

    return function_naming(&function, word) != NAMING_NONE;
}

struct error *functions_job(const int *fds, struct span input, struct bytes *reply)
{
    AUTO(job_release) struct job job = {0};

    TRY(open_binary(fds[0], &job.binary));
    TRY(function_writer_open(&job.writer, input, reply));
    list_go_functions(&job);
    symbol_versions_read(&job.binary, &job.versions);
    list_symbols(&job, &job.binary, symbol_table_dynamic(&job.binary), &job.versions);

    bool has_all = list_full_table(&job, &job.binary);

    if (debug_file_open(&job.binary, &job.debug_file))
        has_all |= list_full_table(&job, &job.debug_file);
    if (!has_all) {
        error_free(debug_file_open_mini(&job.binary, &job.mini_debug));
        has_all = list_full_table(&job, &job.mini_debug);
    }
    if (!has_all && !job.go_starts.len)
        function_writer_mark(&job.writer, FUNCTION_LIST_IS_STRIPPED);
    if (job.writer.filter == FUNCTIONS_NAMED && !job.writer.count &&
        source_has_inlined(source_is_described(&job.binary) ? &job.binary : &job.debug_file,
                           job.writer.text, is_named))
        function_writer_mark(&job.writer, FUNCTION_LIST_NAME_IS_INLINED);
    return NULL;
}

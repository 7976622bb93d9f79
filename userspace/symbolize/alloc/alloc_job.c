#include "symbolize/alloc/alloc_job.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "arch/arch.h"
#include "base/hash.h"
#include "elf/go_module.h"
#include "elf/plt.h"
#include "elf/symbol_table.h"
#include "symbolize/alloc/alloc_names.h"
#include "symbolize/alloc/call_points.h"
#include "symbolize/alloc/inlined_free.h"
#include "unwind/cfi_file.h"
#include "worker/wire.h"

#define MAX_FUNCTIONS 512
#define MAX_EXPORTS (1 << 20)
#define MAX_FUNCTION_ENDS (4 << 20)
#define NAME_MAX_BYTES 255
#define WINDOW_BYTES (4 * KIB)

struct function {
    uint64_t address;
    struct alloc_name name;
};

struct job {
    struct elf_file file;
    VEC(struct function) functions;
    struct u64_map copiers; /* the addresses of memset and its kin */
    struct u64_map exports; /* from the hash of a name to its address */
    struct u64_list function_ends;
    struct free_symbols free_symbols;
    struct u64_map points;
    bool is_c_library;
    bool has_replacement;
    uint64_t window_offset;
    size_t window_len;
    uint8_t window[WINDOW_BYTES];
};

static void job_release(struct job *job)
{
    elf_file_close(&job->file);
    VEC_FREE(&job->functions);
    u64_map_free(&job->copiers);
    u64_map_free(&job->exports);
    VEC_FREE(&job->function_ends);
    free_symbols_release(&job->free_symbols);
    U64_MAP_FOR_EACH(slot, &job->points)
        free(slot->value);
    u64_map_free(&job->points);
}

/* Some linkers put constants into the executable segment. Only its sections tell them from code. */
static uint64_t bytes_left_in_code_section(const struct elf_file *file, uint64_t address)
{
    VEC_FOR_EACH(section, &file->sections) {
        if (section->sh_flags & SHF_EXECINSTR && address - section->sh_addr < section->sh_size)
            return section->sh_size - (address - section->sh_addr);
    }
    return file->sections.len ? 0 : UINT64_MAX;
}

/* Empty outside code, where a breakpoint would damage the target's data. */
static struct elf_range code_at(const struct elf_file *file, uint64_t address)
{
    VEC_FOR_EACH(segment, &file->segments) {
        uint64_t distance = address - segment->p_vaddr;

        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X && distance < segment->p_filesz)
            return (struct elf_range){
                segment->p_offset + distance,
                MIN(segment->p_filesz - distance, bytes_left_in_code_section(file, address))};
    }
    return (struct elf_range){0};
}

static size_t read_code(void *context, uint64_t address, uint8_t *out, size_t len)
{
    struct job *job = context;
    struct elf_range code = code_at(&job->file, address);
    uint64_t position = code.offset - job->window_offset;

    len = MIN(len, code.size_bytes);
    if (!len || address % ARCH_INSTRUCTION_ALIGNMENT)
        return 0;
    if (position > job->window_len || job->window_len - position < len) {
        job->window_offset = code.offset;
        job->window_len = elf_file_read(&job->file, code.offset, job->window, sizeof(job->window));
        position = 0;
    }
    len = MIN(len, job->window_len);
    memcpy(out, job->window + position, len);
    return len;
}

/* Only string functions are IFUNCs, and one that ends an allocation returns the block. A
 * library may reach its own functions through the PLT. */
static enum tail_target judge_tail(void *context, uint64_t *target, bool is_slot)
{
    uint64_t address = *target;
    struct job *job = context;
    AUTO_VEC struct plt_stubs stubs = {0};
    char name[ELF_NAME_MAX_BYTES] = "";

    if (is_slot) {
        plt_slot_name(&job->file, address, name);
    } else {
        if (u64_map_get(&job->copiers, address))
            return TAIL_RETURNS_FIRST_ARGUMENT;
        plt_find_stubs(&job->file, &(struct u64_list){&address, 1, 1}, &stubs);
        if (!stubs.len)
            return TAIL_IS_CODE;
        if (stubs.items[0].resolver)
            return TAIL_RETURNS_FIRST_ARGUMENT;
        if (stubs.items[0].name_offset)
            elf_file_read(&job->file, stubs.items[0].name_offset, name, NAME_MAX_BYTES);
    }
    if (alloc_name_returns_first_argument(name))
        return TAIL_RETURNS_FIRST_ARGUMENT;
    *target =
        (uintptr_t)u64_map_get(&job->exports, hash_bytes(name, strnlen(name, NAME_MAX_BYTES)));
    return *target ? TAIL_IS_CODE : TAIL_IS_IMPORT;
}

static void note_function(struct job *job, uint64_t address, const char *symbol)
{
    struct alloc_name name = alloc_name_find(symbol);

    job->is_c_library |= !strcmp(symbol, "__libc_start_main");
    job->has_replacement |= alloc_name_is_of_replacement(symbol);
    if (alloc_name_returns_first_argument(symbol) && job->copiers.len < MAX_FUNCTIONS)
        u64_map_put(&job->copiers, address, job);
    if (name.entry.call == API_NONE || job->functions.len == MAX_FUNCTIONS)
        return;
    VEC_FOR_EACH(known, &job->functions) {
        if (known->address == address && known->name.is_operator == name.is_operator)
            return;
    }
    VEC_PUSH(&job->functions, (struct function){address, name});
}

static bool note_end(struct job *job, uint64_t address)
{
    if (job->function_ends.len == MAX_FUNCTION_ENDS)
        return false;
    VEC_PUSH(&job->function_ends, address);
    return true;
}

static bool note_fde(void *context, const struct fde *fde)
{
    return note_end(context, fde->end);
}

/* A stripped file has no symbols for most functions, but it keeps their unwind information. */
static void read_function_ends(struct job *job)
{
    AUTO_CFI_FILE struct cfi_file cfi = {0};

    cfi_file_open(&job->file, &cfi);
    for (size_t i = 0; i < cfi.section_count; i++)
        cfi_search(&cfi.sections[i],
                   &(struct cfi_query){.end = UINT64_MAX, .visit = note_fde, .context = job});
    u64_list_sort_unique(&job->function_ends);
}

static void read_symbols(struct job *job, struct symbol_table table, bool is_dynamic)
{
    const struct elf_file *file = &job->file;
    struct elf_stream stream = {
        .file = file, .left = table.symbols, .entry_bytes = symbol_table_entry_bytes(file)};
    struct cursor entry;

    if (!table.symbols.size_bytes || !elf_file_holds(file, table.symbols))
        return;
    while (elf_stream_next(&stream, &entry)) {
        GElf_Sym symbol = symbol_table_decode(file, entry);
        char name[NAME_MAX_BYTES + 1] = "";

        if (GELF_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF ||
            symbol.st_name >= table.strings.size_bytes)
            continue;
        elf_file_read(file, table.strings.offset + symbol.st_name, name, NAME_MAX_BYTES);
        *strchrnul(name, '@') = '\0';
        if (is_dynamic && name[0] && symbol.st_value && job->exports.len < MAX_EXPORTS)
            u64_map_put(&job->exports, hash_bytes(name, strlen(name)),
                        (void *)(uintptr_t)symbol.st_value);
        if (symbol.st_size)
            note_end(job, symbol.st_value + symbol.st_size);
        note_function(job, symbol.st_value, name);
        free_symbols_note(&job->free_symbols, &symbol, name);
    }
}

/* A free needs no end, but for the mappings that an allocator makes in it for a new thread. The C
 * libraries make none. */
static bool needs_exits(const struct job *job, enum alloc_call call)
{
    if (call == API_FREE)
        return job->has_replacement || !job->is_c_library;
    return call != API_UNMAP && call != API_JUMP_OUT && call != API_THROW;
}

static uint32_t add_points(struct job *job)
{
    struct call_code code = {read_code, judge_tail, job, job->function_ends};
    uint32_t flags = 0;

    if (job->has_replacement && free_is_inlined(&job->free_symbols, &job->file))
        return ALLOC_FILE_INLINES_FREE;
    VEC_FOR_EACH(function, &job->functions) {
        if (function->name.entry.call <= API_REALLOCATE && !function->name.is_operator)
            flags |= ALLOC_FILE_ALLOCATES;
    }

    /* Any other operator, such as libstdc++'s, calls malloc or free. */
    bool has_own_operators = job->has_replacement || (flags && !job->is_c_library);

    VEC_FOR_EACH(function, &job->functions) {
        struct alloc_entry entry = function->name.entry;

        if (function->name.is_operator && !has_own_operators)
            continue;
        if (function->name.is_operator)
            flags |= ALLOC_FILE_THROWS;
        entry.has_exits = needs_exits(job, entry.call);
        call_points_add(&code, function->address, entry, &job->points);
    }
    return flags;
}

static bool is_static_program(const struct elf_file *file)
{
    uint64_t unused;

    return file->entry_address && !elf_dynamic_entry(file, DT_NEEDED, 0, &unused) &&
           !elf_dynamic_entry(file, DT_SONAME, 0, &unused);
}

static uint32_t inspect(struct job *job)
{
    const struct elf_file *file = &job->file;
    struct symbol_table full = symbol_table_full(file);

    if (file->machine != ARCH_ELF_MACHINE || !file->is_64_bit)
        return ALLOC_FILE_IS_FOREIGN;
    read_symbols(job, symbol_table_dynamic(file), true);
    read_symbols(job, full, false);
    if (job->functions.len)
        read_function_ends(job);
    if (go_module_is_present(file))
        return add_points(job) | ALLOC_FILE_IS_GO;
    return add_points(job) | (full.symbols.size_bytes ? 0 : ALLOC_FILE_IS_STRIPPED) |
           (is_static_program(file) ? ALLOC_FILE_IS_STATIC : 0);
}

struct error *alloc_job(const int *fds, struct span input, struct bytes *reply)
{
    AUTO(job_release) struct job job = {0};

    (void)input;
    TRY(elf_file_open(fds[0], &job.file));
    wire_put_u32(reply, inspect(&job));
    U64_MAP_FOR_EACH(slot, &job.points) {
        struct placed_point placed = {code_at(&job.file, slot->key).offset,
                                      *(struct alloc_point *)slot->value};

        VEC_APPEND(reply, &placed, sizeof(placed));
    }
    return NULL;
}

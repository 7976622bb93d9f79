/* A large program has megabytes of names. One pass over the symbols marks where names start, one
 * over the names picks the wanted ones, and a second over the symbols visits their owners. */
#include "runtime/symbols.h"

#include <sys/param.h>

#include "base/intern.h"
#include "base/text.h"
#include "elf/symbol_table.h"

#define STRINGS_MAX_BYTES (512 * MIB)
#define WINDOW_BYTES (128 * KIB)

struct search {
    bool (*is_wanted)(const void *criterion, const char *name);
    const void *criterion;
    void (*visit)(void *context, const char *name, const GElf_Sym *symbol);
    void *context;
};

static bool next_defined(struct elf_stream *stream, uint64_t strings_bytes, GElf_Sym *symbol)
{
    for (struct cursor entry; elf_stream_next(stream, &entry);) {
        *symbol = symbol_table_decode(stream->file, entry);
        if (symbol->st_shndx != SHN_UNDEF && symbol->st_name && symbol->st_name < strings_bytes)
            return true;
    }
    return false;
}

static void unmark_unwanted(const struct elf_file *file, struct elf_range strings, uint64_t *marks,
                            const struct search *search)
{
    AUTO_FREE char *window = xreallocarray(NULL, WINDOW_BYTES + ELF_NAME_MAX_BYTES + 1, 1);

    for (uint64_t start = 0; start < strings.size_bytes; start += WINDOW_BYTES) {
        uint64_t left = strings.size_bytes - start;
        size_t len = elf_file_read(file, strings.offset + start, window,
                                   MIN(left, WINDOW_BYTES + ELF_NAME_MAX_BYTES));

        window[len] = '\0';
        for (size_t at = 0; at < MIN(left, WINDOW_BYTES); at += 64) {
            uint64_t *word = &marks[(start + at) / 64];

            for (uint64_t bits = *word; bits; bits &= bits - 1) {
                unsigned bit = (unsigned)__builtin_ctzll(bits);

                if (at + bit >= len || !search->is_wanted(search->criterion, window + at + bit))
                    *word &= ~(UINT64_C(1) << bit);
            }
        }
    }
}

static void search_table(const struct elf_file *file, struct symbol_table table,
                         const struct search *search)
{
    uint64_t strings_bytes = table.strings.size_bytes;

    if (!table.symbols.size_bytes || strings_bytes > STRINGS_MAX_BYTES ||
        !elf_file_holds(file, table.strings))
        return;

    AUTO_FREE uint64_t *marks = xcalloc(strings_bytes / 64 + 1, sizeof(*marks));
    struct elf_stream stream = {
        .file = file, .left = table.symbols, .entry_bytes = symbol_table_entry_bytes(file)};
    char name[ELF_NAME_MAX_BYTES];
    GElf_Sym symbol;

    while (next_defined(&stream, strings_bytes, &symbol))
        marks[symbol.st_name / 64] |= UINT64_C(1) << symbol.st_name % 64;
    unmark_unwanted(file, table.strings, marks, search);
    stream.left = table.symbols;
    while (next_defined(&stream, strings_bytes, &symbol)) {
        if (!(marks[symbol.st_name / 64] >> symbol.st_name % 64 & 1))
            continue;
        symbol_table_name(file, &table, symbol.st_name, name);
        search->visit(search->context, name, &symbol);
    }
}

struct wanted_list {
    struct wanted_symbol *symbols;
    size_t count;
    size_t missing;
    size_t longest;
    struct intern names;
};

static bool is_listed(const void *criterion, const char *name)
{
    const struct wanted_list *list = criterion;
    size_t len = strnlen(name, list->longest + 1);
    const char *version = memchr(name, '@', len);
    uint32_t number;

    len = version ? (size_t)(version - name) : len;
    return len <= list->longest && intern_find(&list->names, name, len, &number);
}

static void fill_wanted(void *context, const char *name, const GElf_Sym *symbol)
{
    struct wanted_list *list = context;

    for (struct wanted_symbol *wanted = list->symbols; wanted < list->symbols + list->count;
         wanted++) {
        if (wanted->is_found || strcmp(wanted->name, name) != 0)
            continue;
        *wanted = (struct wanted_symbol){wanted->name, true, symbol->st_value, symbol->st_size};
        list->missing--;
    }
}

void runtime_find_symbols(const struct elf_file *file, struct wanted_symbol *symbols, size_t count)
{
    struct wanted_list list = {.symbols = symbols, .count = count, .missing = count};
    struct search search = {is_listed, &list, fill_wanted, &list};

    for (size_t i = 0; i < count; i++) {
        size_t len = strlen(symbols[i].name);

        symbols[i] = (struct wanted_symbol){.name = symbols[i].name};
        list.longest = MAX(list.longest, len);
        intern_add(&list.names, symbols[i].name, len);
    }
    search_table(file, symbol_table_dynamic(file), &search);
    if (list.missing)
        search_table(file, symbol_table_full(file), &search);
    intern_free(&list.names);
}

static bool has_prefix(const void *prefix, const char *name)
{
    return text_starts_with(name, prefix);
}

void runtime_each_symbol(const struct elf_file *file, const char *prefix,
                         void (*visit)(void *context, const char *name, const GElf_Sym *symbol),
                         void *context)
{
    struct search search = {has_prefix, prefix, visit, context};

    search_table(file, symbol_table_dynamic(file), &search);
    search_table(file, symbol_table_full(file), &search);
}

bool runtime_read_file(const struct elf_file *file, uint64_t address, void *out, size_t len)
{
    VEC_FOR_EACH(segment, &file->segments) {
        uint64_t skipped = address - segment->p_vaddr;

        if (segment->p_type != PT_LOAD || skipped >= segment->p_memsz ||
            len > segment->p_memsz - skipped)
            continue;

        size_t stored = skipped < segment->p_filesz ? MIN(len, segment->p_filesz - skipped) : 0;

        memset(out, 0, len);
        return elf_file_read(file, segment->p_offset + skipped, out, stored) == stored;
    }
    return false;
}

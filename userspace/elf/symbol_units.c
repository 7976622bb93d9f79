#include "elf/symbol_units.h"

#include <string.h>
#include <sys/param.h>

#include "base/clone_suffix.h"
#include "base/intern.h"
#include "base/u64_map.h"

#define WINDOW_BYTES (64 * KIB)
#define MAX_BEARERS 65536

/* A function that has one of the wanted names. */
struct bearer {
    uint64_t start;
    uint64_t size;
    uint32_t name; /* in `names` */
    uint32_t unit; /* its file's st_name; 0 if other units can call it */
    bool is_clone;
};

struct finder {
    const struct elf_file *file;
    struct symbol_table table;
    struct intern names;      /* without the suffixes of clones */
    uint64_t lengths;         /* a bit for each name's length, modulo 64 */
    struct u64_map spellings; /* by st_name: 2 * name + is_clone + 1 */
    VEC(struct bearer) bearers;
};

static void finder_free(struct finder *finder)
{
    intern_free(&finder->names);
    u64_map_free(&finder->spellings);
    VEC_FREE(&finder->bearers);
}

static void add_spelling(struct finder *finder, uint64_t st_name, uint32_t name, bool is_clone)
{
    u64_map_put(&finder->spellings, st_name, (void *)(2 * (uintptr_t)name + is_clone + 1));
}

static void want(struct finder *finder, struct symbol_match match)
{
    uint64_t st_name = match.name_offset - finder->table.strings.offset;
    char name[ELF_NAME_MAX_BYTES];

    if (!match.is_local || st_name >= finder->table.strings.size_bytes ||
        u64_map_get(&finder->spellings, st_name))
        return;
    symbol_match_name(finder->file, match, name);

    bool is_clone = clone_suffixes_cut(name, true);

    finder->lengths |= 1ULL << strlen(name) % 64;
    add_spelling(finder, st_name, intern_add(&finder->names, name, strlen(name)), is_clone);
}

/* Some linkers write a name once for each symbol that has it. */
static void find_spellings(struct finder *finder)
{
    AUTO_FREE char *window = xcalloc(WINDOW_BYTES, 1);
    struct elf_range strings = finder->table.strings;

    for (uint64_t start = 0; start < strings.size_bytes;) {
        size_t len = elf_file_read(finder->file, strings.offset + start, window,
                                   MIN(strings.size_bytes - start, WINDOW_BYTES));
        char *text = window;

        for (char *end; (end = memchr(text, 0, len - (size_t)(text - window))); text = end + 1) {
            bool is_clone =
                memchr(text, '.', (size_t)(end - text)) && clone_suffixes_cut(text, true);
            size_t name_len = is_clone ? strlen(text) : (size_t)(end - text);
            uint32_t name;

            if (finder->lengths >> name_len % 64 & 1 &&
                intern_find(&finder->names, text, name_len, &name) &&
                finder->spellings.len < MAX_BEARERS)
                add_spelling(finder, start + (uint64_t)(text - window), name, is_clone);
        }
        if (!len)
            return;
        start += text > window ? (uint64_t)(text - window) : len;
    }
}

static void find_bearers(struct finder *finder)
{
    struct elf_stream stream = {.file = finder->file,
                                .left = finder->table.symbols,
                                .entry_bytes = symbol_table_entry_bytes(finder->file)};
    uint32_t unit = 0;

    for (struct cursor entry;
         finder->bearers.len < MAX_BEARERS && elf_stream_next(&stream, &entry);) {
        GElf_Sym symbol = symbol_table_decode(finder->file, entry);

        if (GELF_ST_TYPE(symbol.st_info) == STT_FILE)
            unit = symbol.st_name;
        if (GELF_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF)
            continue;

        uintptr_t spelling = (uintptr_t)u64_map_get(&finder->spellings, symbol.st_name);
        /* The linker makes a hidden function local, and may put it after any file. */
        bool is_static = GELF_ST_BIND(symbol.st_info) == STB_LOCAL &&
                         GELF_ST_VISIBILITY(symbol.st_other) == STV_DEFAULT;

        if (spelling--)
            VEC_PUSH(&finder->bearers, {symbol.st_value, symbol.st_size, (uint32_t)(spelling / 2),
                                        is_static ? unit : 0, spelling & 1});
    }
}

/* Link-time optimization deals one function's clones out to units that are no source files. */
static bool is_source_file(const struct finder *finder, uint32_t unit)
{
    char name[ELF_NAME_MAX_BYTES];

    symbol_table_name(finder->file, &finder->table, unit, name);

    const char *extension = strrchr(name, '.');

    return extension && strcmp(extension, ".o") != 0 && !strstr(name, "-cgu.");
}

/* `bearers` have one name. A clone is local even if its function is not, so beside a function that
 * other units can call, nothing tells whose it is. */
static void mark(const struct finder *finder, const struct bearer *bearers, size_t count,
                 const struct u64_list *addresses, struct symbol_match *matches)
{
    bool has_shared = false, has_several = false;

    for (size_t i = 0; i < count; i++) {
        has_shared |= !bearers[i].unit;
        has_several |= bearers[i].unit != bearers[0].unit;
    }
    for (const struct bearer *bearer = bearers; has_several && bearer < bearers + count; bearer++) {
        if (!bearer->unit || (bearer->is_clone && has_shared) ||
            !is_source_file(finder, bearer->unit))
            continue;
        for (size_t i = u64_list_lower_bound(addresses, bearer->start);
             i < addresses->len && addresses->items[i] - bearer->start < bearer->size; i++)
            matches[i].unit_offset = finder->table.strings.offset + bearer->unit;
    }
}

static int compare_names(const void *left, const void *right)
{
    return COMPARE(((const struct bearer *)left)->name, ((const struct bearer *)right)->name);
}

void symbol_units_find(const struct elf_file *file, const struct u64_list *addresses,
                       struct symbol_match *matches)
{
    AUTO(finder_free) struct finder finder = {.file = file, .table = symbol_table_full(file)};

    for (size_t i = 0; i < addresses->len; i++)
        want(&finder, matches[i]);
    if (!finder.lengths)
        return;
    find_spellings(&finder);
    find_bearers(&finder);
    VEC_SORT(&finder.bearers, compare_names);
    for (size_t first = 0, end = 0; first < finder.bearers.len; first = end) {
        while (end < finder.bearers.len &&
               finder.bearers.items[end].name == finder.bearers.items[first].name)
            end++;
        mark(&finder, finder.bearers.items + first, end - first, addresses, matches);
    }
}

/* A symbol with a size names exactly the bytes that it covers, and the innermost one wins.
 *
 * A label, which is a symbol without a size, comes from assembly. It reaches to the next symbol or
 * the end of its section, but only in a table that still has its local symbols. Anywhere else a
 * stripped function may follow it, so it names its own address alone.
 *
 * Where a function's start is known, a label there names all of it, and an earlier one none. */
#include "elf/symbol_search.h"

#include <sys/param.h>

#include "elf/plt.h"

struct candidate {
    uint64_t start;
    uint64_t end;
    uint64_t name_offset; /* 0 in an empty candidate */
    uint8_t info;
};

struct slot {
    struct candidate covering;
    struct candidate label; /* the last one since the previous address */
    uint64_t fence;         /* the last end of a sized symbol since the previous address */
};

struct search {
    const struct elf_file *file;
    const struct u64_list *addresses;
    struct slot *slots;
    uint8_t preferred_type; /* among aliases */
    bool saw_local_code;
    bool saw_doubtful_label;
};

void symbol_match_name(const struct elf_file *file, struct symbol_match match,
                       char out[ELF_NAME_MAX_BYTES])
{
    struct symbol_table rest = {
        .strings = {match.name_offset, match.name_offset ? ELF_NAME_MAX_BYTES : 0}};

    symbol_table_name(file, &rest, 0, out);
}

static bool is_better(const struct search *search, const struct candidate *new,
                      const struct candidate *old)
{
    char new_name[ELF_NAME_MAX_BYTES];
    char old_name[ELF_NAME_MAX_BYTES];
    bool new_preferred = GELF_ST_TYPE(new->info) == search->preferred_type;

    if (!old->name_offset)
        return true;
    if (new->start != old->start)
        return new->start > old->start;
    if (new_preferred != (GELF_ST_TYPE(old->info) == search->preferred_type))
        return new_preferred;
    symbol_match_name(search->file, (struct symbol_match){.name_offset = new->name_offset},
                      new_name);
    symbol_match_name(search->file, (struct symbol_match){.name_offset = old->name_offset},
                      old_name);
    return symbol_alias_compare(new_name, GELF_ST_BIND(new->info), old_name,
                                GELF_ST_BIND(old->info)) < 0;
}

/* Returns NULL unless the symbol lies inside a section of code. */
static const GElf_Shdr *code_section(const struct elf_file *file, const GElf_Sym *symbol)
{
    if (symbol->st_shndx >= file->sections.len)
        return NULL;

    const GElf_Shdr *section = &file->sections.items[symbol->st_shndx];
    bool inside = symbol->st_value - section->sh_addr < section->sh_size;

    return inside && (section->sh_flags & SHF_EXECINSTR) ? section : NULL;
}

static void offer_sized(struct search *search, const struct candidate *candidate, bool is_code)
{
    const struct u64_list *addresses = search->addresses;
    size_t i = u64_list_lower_bound(addresses, candidate->start);
    struct candidate rival = {0};
    bool wins = true;

    for (; i < addresses->len && addresses->items[i] < candidate->end; i++) {
        struct candidate *held = &search->slots[i].covering;

        /* Comparing aliases reads the file, so do it once for a run of addresses. */
        if (held->name_offset != rival.name_offset || held->start != rival.start) {
            rival = *held;
            wins = is_better(search, candidate, held);
        }
        if (wins && is_code)
            *held = *candidate;
    }
    if (i < addresses->len)
        search->slots[i].fence = MAX(search->slots[i].fence, candidate->end);
}

static void offer(struct search *search, const struct symbol_table *table, const GElf_Sym *symbol)
{
    unsigned type = GELF_ST_TYPE(symbol->st_info);
    const GElf_Shdr *section = code_section(search->file, symbol);
    bool is_code = type == STT_FUNC || type == STT_GNU_IFUNC || (type == STT_NOTYPE && section);
    struct candidate candidate = {symbol->st_value, symbol->st_value + symbol->st_size,
                                  table->strings.offset + symbol->st_name, symbol->st_info};

    if (symbol->st_shndx == SHN_UNDEF || symbol->st_shndx == SHN_ABS || !symbol->st_name ||
        symbol->st_name >= table->strings.size_bytes || !(is_code || section))
        return;
    if (is_code && GELF_ST_BIND(symbol->st_info) == STB_LOCAL)
        search->saw_local_code = true;
    if (symbol->st_size) {
        offer_sized(search, &candidate, is_code);
        return;
    }

    size_t i = u64_list_lower_bound(search->addresses, candidate.start);

    candidate.end = section ? section->sh_addr + section->sh_size : candidate.start + 1;
    if (is_code && i < search->addresses->len &&
        is_better(search, &candidate, &search->slots[i].label))
        search->slots[i].label = candidate;
}

/* Arm's assemblers mark each change between code and data with a label: $x, $d and the like. Only
 * its name tells one, and reading them all would be slow. */
static bool may_be_mapping_symbol(const struct elf_file *file, const GElf_Sym *symbol)
{
    return (file->machine == EM_AARCH64 || file->machine == EM_ARM) && !symbol->st_size &&
           symbol->st_info == GELF_ST_INFO(STB_LOCAL, STT_NOTYPE);
}

static void offer_unless_doubtful(struct search *search, const struct symbol_table *table,
                                  const GElf_Sym *symbol)
{
    if (may_be_mapping_symbol(search->file, symbol))
        search->saw_doubtful_label = true;
    else
        offer(search, table, symbol);
}

/* Runs once the functions are known, so that few labels can still name anything. */
static void offer_doubtful(struct search *search, const struct symbol_table *table,
                           const GElf_Sym *symbol)
{
    size_t i = u64_list_lower_bound(search->addresses, symbol->st_value);
    char first = '$';
    bool names_nothing = i == search->addresses->len || search->slots[i].covering.name_offset ||
                         symbol->st_value < search->slots[i].fence;

    /* The first local label also decides how far the others reach. */
    if (!may_be_mapping_symbol(search->file, symbol) || (names_nothing && search->saw_local_code))
        return;
    elf_file_read(search->file, table->strings.offset + symbol->st_name, &first, sizeof(first));
    if (first != '$')
        offer(search, table, symbol);
}

typedef void symbol_visitor(struct search *search, const struct symbol_table *table,
                            const GElf_Sym *symbol);

static inline bool scan_table(struct search *search, struct symbol_table table,
                              symbol_visitor *visit)
{
    const struct elf_file *file = search->file;
    struct elf_stream stream = {
        .file = file, .left = table.symbols, .entry_bytes = symbol_table_entry_bytes(file)};
    struct cursor entry;

    if (!table.symbols.size_bytes)
        return true;
    if (!elf_file_holds(file, table.symbols) || !elf_file_holds(file, table.strings) ||
        !table.strings.size_bytes)
        return false;
    while (elf_stream_next(&stream, &entry)) {
        GElf_Sym symbol = symbol_table_decode(file, entry);

        visit(search, &table, &symbol);
    }
    return true;
}

static bool label_names(const struct candidate *label, uint64_t address, uint64_t function_start,
                        bool labels_reach)
{
    if (address >= label->end || label->start < function_start)
        return false;
    return labels_reach || label->start == address ||
           (function_start && label->start == function_start);
}

/* Returns false where a table is damaged. `function_starts` may be NULL. */
static bool search_tables(const struct elf_file *file, const struct u64_list *addresses,
                          const uint64_t *function_starts, uint8_t preferred_type,
                          struct symbol_match *matches)
{
    AUTO_FREE struct slot *slots = xcalloc(addresses->len, sizeof(*slots));
    struct search search = {file, addresses, slots, .preferred_type = preferred_type};
    bool intact = scan_table(&search, symbol_table_full(file), offer_unless_doubtful);

    if (search.saw_doubtful_label)
        scan_table(&search, symbol_table_full(file), offer_doubtful);

    bool labels_reach = search.saw_local_code;
    struct candidate label = {0};
    uint64_t fence = 0;

    intact &= scan_table(&search, symbol_table_dynamic(file), offer_unless_doubtful);
    for (size_t i = 0; i < addresses->len; i++) {
        uint64_t address = addresses->items[i];

        if (slots[i].label.name_offset)
            label = slots[i].label;
        fence = MAX(fence, slots[i].fence);
        matches[i] =
            (struct symbol_match){.name_offset = slots[i].covering.name_offset,
                                  .is_local = slots[i].covering.name_offset &&
                                              GELF_ST_BIND(slots[i].covering.info) == STB_LOCAL};
        if (!matches[i].name_offset && label.start >= fence &&
            label_names(&label, address, function_starts ? function_starts[i] : 0, labels_reach))
            matches[i].name_offset = label.name_offset;
    }
    return intact;
}

/* The stub of an IFUNC in the same file has no symbol, only the address of its resolver. */
static void name_stubs(const struct elf_file *file, const struct plt_stubs *stubs,
                       struct symbol_match *matches)
{
    AUTO_VEC struct u64_list resolvers = {0};

    VEC_FOR_EACH(stub, stubs) {
        if (stub->name_offset)
            matches[stub->index] =
                (struct symbol_match){.name_offset = stub->name_offset, .is_plt_stub = true};
        else if (stub->resolver)
            VEC_PUSH(&resolvers, stub->resolver);
    }
    if (!resolvers.len)
        return;
    u64_list_sort_unique(&resolvers);

    AUTO_FREE struct symbol_match *targets = xcalloc(resolvers.len, sizeof(*targets));

    search_tables(file, &resolvers, NULL, STT_GNU_IFUNC, targets);
    VEC_FOR_EACH(stub, stubs) {
        if (!stub->name_offset && stub->resolver)
            matches[stub->index] = (struct symbol_match){
                .name_offset =
                    targets[u64_list_lower_bound(&resolvers, stub->resolver)].name_offset,
                .is_plt_stub = true};
    }
}

struct error *symbol_search(const struct elf_file *file, const struct u64_list *addresses,
                            const uint64_t *function_starts, struct symbol_match *matches)
{
    AUTO_VEC struct plt_stubs stubs = {0};

    if (!addresses->len)
        return NULL;

    bool intact = search_tables(file, addresses, function_starts, STT_FUNC, matches);

    if (!file->is_debug_only)
        plt_find_stubs(file, addresses, &stubs);
    name_stubs(file, &stubs, matches);
    if (file->lost_sections)
        return error_new("corrupt ELF file: its section headers cannot be read");
    return intact ? NULL : error_new("corrupt ELF file: a symbol table lies outside the file");
}

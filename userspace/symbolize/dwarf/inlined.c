#include "symbolize/dwarf/inlined.h"

#include <dwarf.h>
#include <string.h>

#include "symbolize/dwarf/function.h"
#include "symbolize/dwarf/source.h"

#define MAX_ENTRIES 5000000

struct search {
    const char *word;
    bool (*accepts)(const char *name, const char *word);
    size_t entry_count;
};

static bool is_wanted(const struct search *search, struct function_namer *namer, Dwarf_Die *die)
{
    uint64_t inlining = die_number(die, DW_AT_inline);
    const char *name = inlining == DW_INL_inlined || inlining == DW_INL_declared_inlined
                           ? dwarf_diename(die)
                           : NULL;
    AUTO_SOURCE_BATCH struct source_batch batch = {0};
    struct source_scope scope = {0};

    return name && strstr(search->word, name) && function_describe(namer, die, &batch, &scope) &&
           scope.name && search->accepts(scope.name, search->word);
}

static bool search_unit(struct search *search, Dwarf_Die *root)
{
    AUTO(function_namer_free)
    struct function_namer namer = {.has_namespaces = true};
    AUTO_VEC VEC(Dwarf_Die) scopes = {0};

    VEC_PUSH(&scopes, *root);
    while (scopes.len) {
        Dwarf_Die die = scopes.items[--scopes.len];

        for (int end = dwarf_child(&die, &die); !end; end = dwarf_siblingof(&die, &die)) {
            int tag = dwarf_tag(&die);

            if (++search->entry_count > MAX_ENTRIES)
                return false;
            if (tag == DW_TAG_subprogram && is_wanted(search, &namer, &die))
                return true;
            if (tag == DW_TAG_namespace || tag == DW_TAG_structure_type || tag == DW_TAG_class_type)
                VEC_PUSH(&scopes, die);
        }
    }
    return false;
}

bool inlined_search(Dwarf *dwarf, const char *word,
                    bool (*accepts)(const char *name, const char *word))
{
    struct search search = {word, accepts, 0};
    Dwarf_Off offset = 0, next;
    size_t header_bytes;
    Dwarf_Die root;

    for (; search.entry_count <= MAX_ENTRIES &&
           !dwarf_next_unit(dwarf, offset, &next, &header_bytes, NULL, NULL, NULL, NULL, NULL,
                            NULL) &&
           next > offset;
         offset = next) {
        if (dwarf_offdie(dwarf, offset + header_bytes, &root) && search_unit(&search, &root))
            return true;
    }
    return false;
}

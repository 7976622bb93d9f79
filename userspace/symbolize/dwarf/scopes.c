#include "symbolize/dwarf/scopes.h"

#include <dwarf.h>
#include <sys/param.h>

#include "base/u64_map.h"
#include "symbolize/dwarf/function.h"

#define MAX_DEPTH 512
#define AT_GNU_DISCRIMINATOR 0x2136 /* elfutils has no name for it */

struct walk {
    struct scope_search *search;
    const uint8_t *unit_end;
    struct function_namer namer;
    struct u64_map described; /* an abstract entry's address -> the number of a scope of it */
};

/* An inlined call takes addresses only from its caller: that of a discarded function may be left
 * with addresses that look real. */
static bool claim_addresses(const struct scope_search *search, Dwarf_Die *die, uint32_t caller)
{
    struct source_batch *batch = search->batch;
    Dwarf_Addr base = 0, start, end;
    bool claimed = false;

    for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;) {
        if (search->split_base && !base && dwarf_hasattr(die, DW_AT_ranges)) {
            start += search->split_base;
            end += search->split_base;
        }
        if (debug_is_discarded(start))
            continue;
        SOURCE_BATCH_FOR_RANGE(place, batch, start, end)
        {
            if (place->unit == search->unit && (!caller || place->scope == caller)) {
                place->scope = batch->scopes.len;
                claimed = true;
            }
        }
    }
    return claimed;
}

static uint32_t add_scope(struct walk *walk, Dwarf_Die *die, uint32_t caller)
{
    struct scope_search *search = walk->search;
    struct source_batch *batch = search->batch;
    struct source_scope scope = {.caller = caller};
    Dwarf_Attribute attribute;
    Dwarf_Die origin;

    if (!caller || !die_follow(dwarf_attr(die, DW_AT_abstract_origin, &attribute), &origin))
        origin = *die;

    uintptr_t twin = (uintptr_t)u64_map_get(&walk->described, (uintptr_t)origin.addr);

    if (twin) {
        scope.name = batch->scopes.items[twin].name;
        scope.start_line = batch->scopes.items[twin].start_line;
    } else {
        search->lacked_entry |= !function_describe(&walk->namer, die, batch, &scope);
        u64_map_put(&walk->described, (uintptr_t)origin.addr, (void *)batch->scopes.len);
    }
    if (caller)
        scope.call = (struct source_position){
            line_table_path(search->lines, die_number(die, DW_AT_call_file), batch),
            die_number(die, DW_AT_call_line), die_number(die, DW_AT_call_column),
            die_number(die, AT_GNU_DISCRIMINATOR)};
    VEC_PUSH(&batch->scopes, scope);
    return batch->scopes.len - 1;
}

/* Returns whether code may be described below `die`, and sets the scope that it would be in. */
static bool visit(struct walk *walk, Dwarf_Die *die, uint32_t *scope)
{
    switch (dwarf_tag(die)) {
    case DW_TAG_subprogram:
        /* The methods of a local class lie inside the function, wherever their code is. */
        *scope = claim_addresses(walk->search, die, 0) ? add_scope(walk, die, 0) : 0;
        return *scope || !dwarf_hasattr(die, DW_AT_declaration);
    case DW_TAG_inlined_subroutine:
        if (!*scope || !claim_addresses(walk->search, die, *scope))
            return false;
        *scope = add_scope(walk, die, *scope);
        return true;
    case DW_TAG_namespace:
    case DW_TAG_module:
    case DW_TAG_class_type:
    case DW_TAG_structure_type:
    case DW_TAG_union_type:
    case DW_TAG_enumeration_type:
    case DW_TAG_lexical_block:
    case DW_TAG_try_block:
    case DW_TAG_catch_block:
        return true;
    default:
        return false;
    }
}

/* Returns the entry that ends the list of children, where it got that far. Going on from there
 * spares dwarf_siblingof() a second walk of them: only GCC writes DW_AT_sibling. */
static uint8_t *walk_children(struct walk *walk, Dwarf_Die *parent, uint32_t scope, unsigned depth)
{
    Dwarf_Die die;
    int status = depth < MAX_DEPTH ? dwarf_child(parent, &die) : -1;

    while (!status) {
        uint32_t inner = scope;
        uint8_t *end =
            visit(walk, &die, &inner) ? walk_children(walk, &die, inner, depth + 1) : NULL;
        Dwarf_Die next = {0};

        if (end && end + 1 < walk->unit_end) {
            next = (Dwarf_Die){.addr = end + 1, .cu = die.cu};
            status = end[1] == 0;
        } else {
            status = dwarf_siblingof(&die, &next);
        }
        if (status > 0)
            return next.addr;
        die = next;
    }
    walk->search->is_damaged |= status < 0;
    return NULL;
}

static const uint8_t *end_of_unit(Dwarf_Die *root, struct span info)
{
    Dwarf_Off start = dwarf_dieoffset(root) - dwarf_cuoffset(root), next;

    if (dwarf_next_unit(dwarf_cu_getdwarf(root->cu), start, &next, NULL, NULL, NULL, NULL, NULL,
                        NULL, NULL))
        return root->addr;
    return info.data + MIN(next, info.len);
}

static bool is_c_or_assembly(int language)
{
    return language == DW_LANG_C89 || language == DW_LANG_C || language == DW_LANG_C99 ||
           language == DW_LANG_C11 || language == DW_LANG_Mips_Assembler;
}

void scope_search_run(struct scope_search *search, Dwarf_Die *root)
{
    struct walk walk = {.search = search,
                        .unit_end = end_of_unit(root, search->info),
                        .namer.has_namespaces = !is_c_or_assembly(dwarf_srclang(root))};

    walk_children(&walk, root, 0, 0);
    u64_map_free(&walk.described);
    function_namer_free(&walk.namer);
}

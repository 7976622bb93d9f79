#include "symbolize/dwarf/function.h"

#include <dwarf.h>
#include <stdlib.h>

#include "elf/elf_file.h"

#define MAX_REFERENCES 16
#define MAX_QUALIFIERS 32

uint64_t die_number(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word value;

    return dwarf_formudata(dwarf_attr(die, name, &attribute), &value) ? 0 : value;
}

/* libdw 0.188 looks for DWARF 5's references to a shared file in the file itself. GNU's form is the
 * same in the 32-bit format, which is all that dwz writes. */
bool die_follow(Dwarf_Attribute *reference, Dwarf_Die *out)
{
    if (!reference || reference->form == DW_FORM_ref_sup8)
        return false;
    if (reference->form == DW_FORM_ref_sup4)
        reference->form = DW_FORM_GNU_ref_alt;
    return dwarf_formref_die(reference, out);
}

static const char *die_string(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;

    return dwarf_formstring(dwarf_attr(die, name, &attribute));
}

/* In C a linkage name is an assembler alias, such as glibc's __GI_memcpy. */
static const char *mangled_name(Dwarf_Die *die)
{
    const char *name =
        die_string(die, DW_AT_linkage_name) ?: die_string(die, DW_AT_MIPS_linkage_name);

    return name && name[0] == '_' && (name[1] == 'Z' || name[1] == 'R') ? name : NULL;
}

static const struct u64_list *children_of(struct function_namer *namer, Dwarf_Die *parent)
{
    struct u64_list *children = u64_map_get(&namer->children, (uintptr_t)parent->addr);
    Dwarf_Die child;

    if (children)
        return children;
    children = xcalloc(1, sizeof(*children));
    u64_map_put(&namer->children, (uintptr_t)parent->addr, children);
    for (int status = dwarf_child(parent, &child); !status;
         status = dwarf_siblingof(&child, &child))
        VEC_PUSH(children, (uintptr_t)child.addr);
    return children;
}

void function_namer_free(struct function_namer *namer)
{
    U64_MAP_FOR_EACH(slot, &namer->children) {
        VEC_FREE((struct u64_list *)slot->value);
        free(slot->value);
    }
    u64_map_free(&namer->children);
}

/* Entries have no link to their parent, but it is the last one before them on each level. */
static bool descend_towards(struct function_namer *namer, Dwarf_Die *die, const Dwarf_Die *target)
{
    const struct u64_list *children = children_of(namer, die);
    size_t after = u64_list_lower_bound(children, (uintptr_t)target->addr + 1);

    if (!after)
        return false;
    *die = (Dwarf_Die){.addr = (void *)children->items[after - 1], .cu = die->cu};
    return die->addr != target->addr;
}

static const char *qualifier(Dwarf_Die *die)
{
    switch (dwarf_tag(die)) {
    case DW_TAG_namespace:
        return dwarf_diename(die) ?: "(anonymous namespace)";
    case DW_TAG_class_type:
    case DW_TAG_structure_type:
    case DW_TAG_union_type:
        return dwarf_diename(die) ?: "{unnamed type}";
    case DW_TAG_subprogram:
        return dwarf_diename(die);
    default:
        return NULL;
    }
}

static void append(struct bytes *text, const char *piece)
{
    VEC_APPEND(text, piece, strnlen(piece, ELF_NAME_MAX_BYTES - 1 - text->len));
}

/* GCC gives no linkage name to a function that other units cannot call. */
static void append_qualifiers(struct function_namer *namer, struct bytes *text,
                              Dwarf_Die *declaration)
{
    Dwarf_Die outer;

    if (!dwarf_diecu(declaration, &outer, NULL, NULL))
        return;
    for (int i = 0; i < MAX_QUALIFIERS && descend_towards(namer, &outer, declaration); i++) {
        const char *name = qualifier(&outer);

        if (name) {
            append(text, name);
            append(text, "::");
        }
    }
}

bool function_describe(struct function_namer *namer, Dwarf_Die *die, struct source_batch *batch,
                       struct source_scope *scope)
{
    AUTO_BYTES struct bytes text = {0};
    const char *mangled = NULL, *plain = NULL;
    Dwarf_Die link = *die;
    Dwarf_Attribute reference;
    bool is_whole = true;

    for (int i = 0; i < MAX_REFERENCES && is_whole; i++) {
        mangled = mangled ?: mangled_name(&link);
        plain = plain ?: die_string(&link, DW_AT_name);
        scope->start_line = scope->start_line ?: die_number(&link, DW_AT_decl_line);
        if ((mangled && scope->start_line) ||
            !(dwarf_attr(&link, DW_AT_abstract_origin, &reference) ||
              dwarf_attr(&link, DW_AT_specification, &reference)))
            break;
        is_whole = die_follow(&reference, &link) && dwarf_tag(&link) > 0;
    }
    if (!mangled && plain && namer->has_namespaces && is_whole)
        append_qualifiers(namer, &text, &link);
    append(&text, mangled ?: plain ?: "");
    VEC_PUSH(&text, '\0');
    scope->name = text.items[0] ? source_batch_keep(batch, (const char *)text.items) : NULL;
    return is_whole;
}

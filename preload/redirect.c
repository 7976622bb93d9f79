#include "redirect.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/mman.h>

#include "next.h"
#include "system_call.h"

#ifdef __x86_64__
#define IS_ADDRESS(type)                                                                           \
    ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT || (type) == R_X86_64_64)
#else
#define IS_ADDRESS(type)                                                                           \
    ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT || (type) == R_AARCH64_ABS64)
#endif

#define FILTER_SLOTS 1024

struct redirection {
    const word *interposers;
    bool is_done[ENTRY_COUNT];
    bool may_be_next[FILTER_SLOTS]; /* by filter_slot */
};

static word filter_slot(word function)
{
    return function / 16 % FILTER_SLOTS;
}

/* The kernel ORs the word with zero. It says EFAULT of one that is read-only. */
static word try_writing(word address)
{
    return system_call(SYS_futex, address, FUTEX_WAKE_OP_PRIVATE, 0, 0, address,
                       FUTEX_OP(FUTEX_OP_OR, 0, 0, 0));
}

static bool protect(struct extent extent, word protection)
{
    word start = extent.start & ~page_mask();

    return !system_call(SYS_mprotect, start, extent.end - start, protection, 0, 0, 0);
}

/* Makes the range writable. Gives the protection to restore, or 0 if it was writable already. */
static bool unlock(const struct module *module, struct extent range, word *protection)
{
    word result = try_writing(range.start);

    *protection = 0;
    if (result != (word)-EFAULT)
        return !system_call_has_failed(result);
    /* Symbols may share their segment with code. */
    *protection = PROT_READ | (module_is_executable(module, range.start) ? PROT_EXEC : 0);
    return protect(range, *protection | PROT_WRITE);
}

static ElfW(Sym) * symbol_of(const struct module *module, enum entry entry)
{
    if (nexts[entry].module.start != module->extent.start)
        return 0;

    const ElfW(Sym) *symbol = module_find_symbol(module, next_name(entry));

    return symbol && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC ? (ElfW(Sym) *)symbol : 0;
}

static bool change_symbols(const struct module *module, void *context)
{
    struct redirection *redirection = context;
    struct extent table = {UINTPTR_MAX, 0};
    word protection;

    for (enum entry entry = 0; entry < ENTRY_COUNT; entry++) {
        const ElfW(Sym) *symbol = symbol_of(module, entry);

        if (symbol && (word)symbol < table.start)
            table.start = (word)symbol;
        if (symbol && (word)(symbol + 1) > table.end)
            table.end = (word)(symbol + 1);
    }
    if (!table.end || !unlock(module, table, &protection))
        return false;
    for (enum entry entry = 0; entry < ENTRY_COUNT; entry++) {
        ElfW(Sym) *symbol = symbol_of(module, entry);

        if (!symbol)
            continue;
        STORE(symbol->st_value, redirection->interposers[entry] - module->base);
        redirection->is_done[entry] = true;
        redirection->may_be_next[filter_slot(nexts[entry].code.start)] = true;
    }
    if (protection)
        protect(table, protection);
    return false;
}

static void change_reference(const struct module *module, word address, word function)
{
    struct extent slot = {address, address + sizeof(word)};
    word protection;

    if (!unlock(module, slot, &protection))
        return;
    STORE(*(word *)address, function);
    if (protection)
        protect(slot, protection);
}

static void follow(const struct redirection *redirection, const struct module *module,
                   const ElfW(Rela) * relocation)
{
    word address = module->base + relocation->r_offset, index = ELF64_R_SYM(relocation->r_info);

    if (!index || !IS_ADDRESS(ELF64_R_TYPE(relocation->r_info)) || address % sizeof(word))
        return;

    word bound = LOAD(*(word *)address);

    if (!redirection->may_be_next[filter_slot(bound)])
        return;
    for (enum entry entry = 0; entry < ENTRY_COUNT; entry++) {
        if (redirection->is_done[entry] && nexts[entry].code.start == bound &&
            module_symbol_is_named(module, index, next_name(entry)))
            change_reference(module, address, redirection->interposers[entry]);
    }
}

static bool change_references(const struct module *module, void *context)
{
    for (int table = 0; module->symbols && module->names && table < 2; table++) {
        struct relocations list = table ? module->call_relocations : module->data_relocations;

        for (word i = list.relative_count; list.items && i < list.bytes / sizeof(*list.items); i++)
            follow(context, module, &list.items[i]);
    }
    return false;
}

void redirect_all(const word interposers[ENTRY_COUNT])
{
    struct redirection redirection = {.interposers = interposers};

    modules_visit(change_symbols, &redirection);
    modules_visit(change_references, &redirection);
    /* Its calls of malloc are then the first that we see, and must not pass for nested. */
    for (enum entry entry = FIRST_REDIRECTED_ENTRY; entry < ENTRY_mmap; entry++) {
        if (!redirection.is_done[entry])
            nexts[entry].code = (struct extent){0};
    }
}

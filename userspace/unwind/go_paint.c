#include "unwind/go_paint.h"

#include <sys/param.h>

#include "unwind/go_painter.h"

/* runtime.systemstack is in the same source file as those that need it. */
#define NEIGHBOUR_COUNT 16

void go_fill(const struct go_painter *painter, uint64_t from, uint64_t to, struct unwind_rule rule)
{
    uint64_t base = painter->region->address;

    to = MIN(to, painter->function.end);
    if (from < to && to > base)
        region_fill(painter->region, MAX(from, base) - base, to - base, rule);
}

/* A caller's rule is looked up at its call's last byte, where no instruction begins. */
void go_fill_call(const struct go_painter *painter, uint64_t return_address,
                  struct unwind_rule rule)
{
    if (return_address)
        go_fill(painter, return_address - 1, return_address, rule);
}

static enum go_role role_of(struct go_table *table, const struct go_function *function)
{
    /* An assembly function shares its name with a compiled wrapper. */
    static const struct {
        const char *name;
        uint32_t flags;
        enum go_role role;
    } specials[] = {
        {"runtime.mcall", GO_ASSEMBLY, GO_MCALL},
        {"runtime.morestack", GO_ASSEMBLY, GO_MORESTACK},
        {"runtime.systemstack", GO_ASSEMBLY, GO_SYSTEMSTACK},
        {"runtime.asmcgocall", GO_ASSEMBLY, GO_ASMCGOCALL},
        {"runtime.clone", GO_ASSEMBLY, GO_CLONE},
        {"runtime.sigtramp", GO_ASSEMBLY, GO_SIGTRAMP},
        {"runtime.sigreturn", GO_ASSEMBLY, GO_SIGRETURN},
        {"runtime.sigreturn__sigaction", GO_ASSEMBLY, GO_SIGRETURN},
        {"runtime.asyncPreempt", GO_ASSEMBLY, GO_INJECTED},
        {"runtime.sigpanic", 0, GO_INJECTED},
        {"runtime.sigpanic0", GO_ASSEMBLY, GO_INJECTED},
        {"runtime.doSigPreempt", 0, GO_INJECTOR},
        {"runtime.(*sigctxt).preparePanic", 0, GO_INJECTOR},
        {"runtime.(*sigctxt).pushCall", 0, GO_INJECTOR},
        {"runtime.execute", 0, GO_EXECUTE},
    };
    char name[ELF_NAME_MAX_BYTES];

    go_table_name(table, function->name, name);
    for (size_t i = 0; i < ARRAY_LEN(specials); i++) {
        if ((function->flags & GO_ASSEMBLY) == specials[i].flags && !strcmp(name, specials[i].name))
            return specials[i].role;
    }
    return GO_PLAIN;
}

bool go_find_systemstack(const struct go_painter *painter, struct go_function *out)
{
    for (uint32_t i = 0; i <= MIN(painter->index, NEIGHBOUR_COUNT); i++) {
        if (!go_table_function(painter->table, painter->index - i, out))
            break;
        if (role_of(painter->table, out) == GO_SYSTEMSTACK)
            return true;
    }
    return false;
}

void go_paint(const struct machine_code *region, struct go_table *table)
{
    struct go_painter painter = {region, table, .index = go_table_search(table, region->address)};

    /* Each function starts where the last one ended, and only damage makes many of them empty. */
    for (size_t count = 0; count < region->code.len; count++, painter.index++) {
        if (!go_table_function(table, painter.index, &painter.function) ||
            painter.function.start >= region->address + region->code.len)
            break;
        if (painter.function.flags & GO_UNKNOWN_FRAME)
            go_fill(&painter, painter.function.start, painter.function.end,
                    (struct unwind_rule){.kind = RULE_UNSUPPORTED});
        else
            go_paint_function(&painter, role_of(table, &painter.function));
    }
}

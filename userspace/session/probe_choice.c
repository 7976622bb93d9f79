#include "session/probe_choice.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/clone_suffix.h"
#include "base/name_hints.h"

#define MAX_CANDIDATES 12

struct choice {
    const struct function_source *source;
    const char *place; /* the file's path, or "the kernel" */
    const char *word;
    struct function_list list; /* narrowed step by step */
};

static void choice_free(struct choice *choice)
{
    function_list_free(&choice->list);
}

static struct error *explain_unknown(const struct choice *choice)
{
    AUTO(function_list_free) struct function_list all = {0};
    struct function_source quiet = *choice->source;
    AUTO_FREE char *name = xstrdup(choice->word);
    struct name_hints hints = {.word = name};
    bool is_mangled = !strncmp(name, "_Z", 2) || !strncmp(name, "_R", 2);

    if (choice->list.flags & FUNCTION_LIST_NAME_IS_INLINED)
        return error_new("'%s' was inlined wherever %s uses it, so it has no entry to probe: probe "
                         "a caller, or mark it noinline",
                         choice->word, choice->place);
    quiet.notices = &(struct notice_sink){0};
    TRY(probe_functions_read(&quiet, FUNCTIONS_MATCHING, "", &all));
    if (name[0])
        name[1 + strcspn(name + 1, "(@")] = '\0';
    VEC_FOR_EACH(function, &all.functions) {
        bool lacks_only_parameters = !strcmp(function->name, name);

        name_hints_offer(&hints, is_mangled              ? function->symbol
                                 : lacks_only_parameters ? function->signature
                                                         : function->name);
    }

    AUTO_FREE char *nearest = name_hints_text(&hints);

    return error_new("%s has no function '%s'%s%s", choice->place, choice->word,
                     nearest ?: "; `cbpfprof funcs` lists those that it has",
                     all.flags & FUNCTION_LIST_IS_STRIPPED
                         ? "; it is stripped, so all but its exports need its debug file"
                         : "");
}

static void keep_best_named(struct choice *choice)
{
    enum function_naming best = NAMING_NAME;
    size_t kept = 0;

    VEC_FOR_EACH(function, &choice->list.functions)
        best = MAX(best, function_naming(function, choice->word));
    VEC_FOR_EACH(function, &choice->list.functions) {
        if (function_naming(function, choice->word) == best)
            choice->list.functions.items[kept++] = *function;
    }
    choice->list.functions.len = kept;
}

static bool has_any(const struct listed_function *function, uint32_t flags, uint32_t clone_kinds)
{
    return function->flags & flags || function->clone_kinds & clone_kinds;
}

/* Leaves out those functions, unless there are no others. Returns one that went, with a symbol of
 * NULL where none did. An alias of one that stays does not count. */
static struct listed_function set_aside(struct choice *choice, uint32_t flags, uint32_t clone_kinds)
{
    struct listed_function gone = {0};
    size_t kept = 0;

    VEC_FOR_EACH(function, &choice->list.functions) {
        if (has_any(function, flags, clone_kinds))
            gone = *function;
        else
            choice->list.functions.items[kept++] = *function;
    }
    if (!kept)
        return (struct listed_function){0};
    choice->list.functions.len = kept;
    VEC_FOR_EACH(function, &choice->list.functions) {
        if (function->offset && function->offset == gone.offset)
            gone.symbol = NULL;
    }
    return gone;
}

static void keep_unified_variant(struct choice *choice)
{
    size_t kept = 0;

    VEC_FOR_EACH(function, &choice->list.functions) {
        if (function->flags & FUNCTION_IS_UNIFIED_VARIANT)
            choice->list.functions.items[kept++] = *function;
    }
    if (kept)
        choice->list.functions.len = kept;
}

/* A kprobe takes one symbol, so there a clone is a candidate of its own. */
static struct error *refuse_overloads(const struct choice *choice)
{
    AUTO_FREE char *list = NULL;
    const char *last = NULL;
    size_t count = 0;

    VEC_FOR_EACH(function, &choice->list.functions) {
        const char *title = choice->source->file ? function->signature : function->symbol;

        if (last && !strcmp(last, title))
            continue;
        last = title;
        if (count++ < MAX_CANDIDATES) {
            AUTO_FREE char *before = list;

            list = xasprintf("%s%s'%.300s'", before ?: "", before ? ", " : "", title);
        }
    }
    if (count < 2)
        return NULL;
    return error_new("'%s' names %zu functions in %s: %s%s; choose one by giving it in full, in "
                     "quotes, or by its symbol from `cbpfprof funcs --mangled`",
                     choice->word, count, choice->place, list,
                     count > MAX_CANDIDATES ? " and more" : "");
}

static struct error *refuse_non_entries(const struct choice *choice)
{
    VEC_FOR_EACH(function, &choice->list.functions) {
        if (function->clone_kinds & CLONE_COLD)
            return error_new("%s is a cold part, which is jumped to and never called: probe the "
                             "function itself",
                             function->symbol);
        if (function->flags & FUNCTION_IS_IFUNC)
            return error_new("'%s' is an IFUNC, which only picks an implementation when %s is "
                             "loaded: probe the one that a CPU profile shows; with the file's "
                             "debug symbols `cbpfprof funcs` lists them",
                             choice->word, choice->place);
    }
    return NULL;
}

/* A wrapper, a part, a deleting destructor and an old version often call, or are called by, the
 * function proper. Probing both would count those calls twice. */
static struct error *narrow(struct choice *choice)
{
    const struct notice_sink *notices = choice->source->notices;

    set_aside(choice, 0, CLONE_COLD);
    set_aside(choice, FUNCTION_IS_GO_WRAPPER, 0);

    struct listed_function old = set_aside(choice, FUNCTION_IS_OLD_VERSION, 0);
    struct listed_function deleting = set_aside(choice, FUNCTION_IS_DELETING_DESTRUCTOR, 0);

    if (choice->source->file)
        TRY(refuse_overloads(choice));
    keep_unified_variant(choice);

    struct listed_function part = set_aside(choice, 0, CLONE_PART);

    TRY(refuse_overloads(choice));
    TRY(refuse_non_entries(choice));
    if (old.symbol)
        notice(notices, NOTICE_WARNING, "the older version %s@%s is not probed: name it to do so",
               old.symbol, old.version);
    if (deleting.symbol)
        notice(notices, NOTICE_WARNING,
               "`delete` calls %s, and counts only where that calls '%s' without inlining it",
               deleting.symbol, choice->word);
    if (part.symbol)
        notice(notices, NOTICE_WARNING,
               "callers that inlined the start of '%s' go straight to %s, and are not counted",
               choice->word, part.symbol);
    return NULL;
}

static void warn_of_clones(const struct choice *choice, const struct probe_config *probe)
{
    VEC_FOR_EACH(function, &choice->list.functions) {
        if (function->clone_kinds & CLONE_PART && strcmp(function->symbol, choice->word) != 0)
            notice(choice->source->notices, NOTICE_WARNING,
                   "the start of '%s' was inlined: only calls that go on to %s are counted",
                   choice->word, function->symbol);
        if (probe->argument &&
            has_any(function, FUNCTION_IS_UNIFIED_VARIANT, CLONE_SPECIALISED | CLONE_PART))
            notice(choice->source->notices, NOTICE_WARNING,
                   "%s is a copy whose arguments the compiler may have dropped or moved: its calls "
                   "count, but --arg %u may read another value there",
                   function->symbol, probe->argument);
    }
}

static struct error *take_offsets(const struct choice *choice, struct probe_config *probe)
{
    probe->offset_count = 0;
    VEC_FOR_EACH(function, &choice->list.functions) {
        size_t i = 0;

        if (probe->argument && function->flags & FUNCTION_IS_GO &&
            !(function->flags & FUNCTION_HAS_GO_ABI))
            return error_new("'%s' is written in Go's assembly, which may take its arguments in "
                             "registers or on the stack: leave out --arg, or probe a caller",
                             choice->word);
        while (i < probe->offset_count && probe->offsets[i] != function->offset)
            i++;
        if (i == PROBE_MAX_OFFSETS)
            return error_new("'%s' has more than %d copies in %s: choose one by its symbol from "
                             "`cbpfprof funcs --mangled`",
                             choice->word, PROBE_MAX_OFFSETS, choice->place);
        if (i == probe->offset_count)
            probe->offsets[probe->offset_count++] = function->offset;
        probe->has_go_abi |= !!(function->flags & FUNCTION_HAS_GO_ABI);
    }
    notice(choice->source->notices, NOTICE_DEBUG, "probing %zu %s of '%s' in %s",
           probe->offset_count, probe->offset_count == 1 ? "copy" : "copies", choice->word,
           choice->place);
    return NULL;
}

struct error *probe_choose(const struct function_source *source, const char *word,
                           struct probe_config *probe)
{
    AUTO(choice_free)
    struct choice choice = {source, source->file ? source->file->path : "the kernel", word, {0}};

    TRY(probe_functions_read(source, FUNCTIONS_NAMED, word, &choice.list));
    keep_best_named(&choice);
    if (!choice.list.functions.len)
        return explain_unknown(&choice);
    TRY(narrow(&choice));
    if (source->file)
        TRY(take_offsets(&choice, probe));
    else
        probe->kernel_symbol = xstrdup(choice.list.functions.items[0].symbol);
    warn_of_clones(&choice, probe);
    return NULL;
}

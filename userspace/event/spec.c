#include "event/spec.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "event/pmu.h"
#include "event/suggest.h"

#define MODIFIERS "ukhpP"
#define MAX_PRECISION 3

static struct error *apply_modifiers(const char *letters, struct event_spec *spec)
{
    bool names_levels = strpbrk(letters, "ukh");
    unsigned precision = 0;

    for (const char *letter = letters; *letter; letter++)
        precision += *letter == 'p';
    if (letters[strspn(letters, MODIFIERS)] || precision > MAX_PRECISION)
        return error_new("unknown modifier '%s'; expected u, k, h, p to ppp, or P", letters);
    spec->wants_most_precise = strchr(letters, 'P');
    VEC_FOR_EACH(variant, &spec->variants) {
        variant->attr.exclude_user = names_levels && !strchr(letters, 'u');
        variant->attr.exclude_kernel = names_levels && !strchr(letters, 'k');
        variant->attr.exclude_hv = names_levels && !strchr(letters, 'h');
        variant->attr.precise_ip = precision & MAX_PRECISION;
    }
    return NULL;
}

static void add_variant(struct event_spec *spec, uint32_t type, uint64_t config)
{
    VEC_PUSH(&spec->variants, (struct event_variant){.attr = {.type = type, .config = config}});
}

/* Lists none unless the host has several kinds of core. A kind that is all offline is left out. */
static void list_hybrid_pmus(const char *sysfs, struct name_list *out)
{
    AUTO_NAMES struct name_list pmus = {0};
    size_t kinds = 0;

    sysfs_list_pmus(sysfs, &pmus);
    VEC_FOR_EACH(pmu, &pmus) {
        AUTO_FREE char *cpus = sysfs_read_pmu(sysfs, *pmu, "cpus");

        kinds += cpus != NULL;
        if (cpus && *cpus)
            VEC_PUSH(out, TAKE(*pmu));
    }
    if (kinds < 2)
        name_list_free(out);
}

static struct error *add_generic(const char *sysfs, const struct generic_event *generic,
                                 struct event_spec *spec)
{
    AUTO_NAMES struct name_list pmus = {0};

    spec->kind = generic->kind;
    if (generic->kind != EVENT_SOFTWARE)
        list_hybrid_pmus(sysfs, &pmus);
    if (!pmus.len)
        add_variant(spec, generic->type, generic->config);
    for (size_t i = 0; i < pmus.len; i++) {
        TRY(pmu_add_variant(sysfs, pmus.items[i], spec));
        if (generic->kind == EVENT_RAW)
            spec->variants.items[i].attr.config = generic->config;
        else
            pmu_apply_generic(generic, &spec->variants.items[i]);
    }
    return NULL;
}

/* Adds no variant where nothing has that name. */
static struct error *add_named(const char *sysfs, const char *name, struct event_spec *spec)
{
    AUTO_NAMES struct name_list pmus = {0};
    struct generic_event generic;
    uint64_t raw;

    if (generic_event_find(name, &generic))
        return add_generic(sysfs, &generic, spec);
    spec->kind = EVENT_PMU;
    sysfs_list_pmus(sysfs, &pmus);
    VEC_FOR_EACH(pmu, &pmus) {
        AUTO_FREE char *definition = sysfs_read_pmu(sysfs, *pmu, "events/%s", name);

        if (!definition)
            continue;
        TRY(pmu_add_variant(sysfs, *pmu, spec));
        TRY(pmu_apply_terms(sysfs, name, spec));
    }
    if (spec->variants.len || !pmu_parse_raw(name, &raw))
        return NULL;
    generic = (struct generic_event){.kind = EVENT_RAW, .type = PERF_TYPE_RAW, .config = raw};
    return add_generic(sysfs, &generic, spec);
}

static struct error *add_tracepoint(const char *sysfs, const char *group, const char *name,
                                    struct event_spec *spec)
{
    uint64_t id = 0;

    spec->kind = EVENT_TRACEPOINT;
    spec->tracepoint = xstrdup(name);
    spec->lacks_tracefs = !strcmp(group, EVENT_RAW_GROUP) || !sysfs_has_tracefs(sysfs);
    if (!*group || !*name ||
        (!spec->lacks_tracefs && !sysfs_read_tracepoint(sysfs, group, name, &id)))
        return event_unknown_name(sysfs, spec->name);
    add_variant(spec, PERF_TYPE_TRACEPOINT, id);
    return NULL;
}

static struct error *no_such_name(const char *sysfs, const char *name)
{
    if (strcmp(name, "mem-loads") != 0 && strcmp(name, "mem-stores") != 0)
        return event_unknown_name(sysfs, name);

    AUTO_FREE char *amd = sysfs_read_pmu(sysfs, "ibs_op", "type");
    struct error *error =
        error_new("this host lacks event '%s'; %s works, and 'cbpfprof list' shows the rest", name,
                  amd ? "ibs_op//" : "page-faults");

    error->errnum = ENOENT;
    return error;
}

/* PMU/TERMS/MODIFIERS */
static struct error *parse_with_pmu(const char *sysfs, char *text, struct event_spec *spec)
{
    const char *pmu = strsep(&text, "/");
    const char *terms = strsep(&text, "/");

    if (!text)
        return error_new("event '%s' lacks its closing /", spec->name);
    spec->kind = EVENT_PMU;
    TRY(pmu_add_variant(sysfs, pmu, spec));
    TRY(pmu_apply_terms(sysfs, terms, spec));
    return apply_modifiers(text + (*text == ':'), spec);
}

/* NAME:MODIFIERS or GROUP:NAME:MODIFIERS */
static struct error *parse_plain(const char *sysfs, char *text, struct event_spec *spec)
{
    const char *name = strsep(&text, ":");

    TRY(add_named(sysfs, name, spec));
    if (!spec->variants.len) {
        if (!text || !text[strspn(text, MODIFIERS)])
            return no_such_name(sysfs, name);
        TRY(add_tracepoint(sysfs, name, strsep(&text, ":"), spec));
    }
    return apply_modifiers(text ?: "", spec);
}

static struct error *parse_one(const char *sysfs, char *text, struct event_spec *spec)
{
    *spec = (struct event_spec){.name = xstrdup(text), .scale = 1};
    if (!*text)
        return error_new("an event's name is empty");
    for (const char *letter = text; *letter; letter++) {
        if (*letter < ' ' || *letter > '~')
            return error_new("an event's name holds only printable ASCII");
    }
    if (strpbrk(text, "{}*"))
        return error_new("event '%s': groups and wildcards are not supported; name each event",
                         text);
    return strchr(text, '/') ? parse_with_pmu(sysfs, text, spec) : parse_plain(sysfs, text, spec);
}

size_t event_text_len(const char *list)
{
    bool is_in_terms = false;
    size_t len = 0;

    for (; list[len] && (is_in_terms || list[len] != ','); len++)
        is_in_terms ^= list[len] == '/';
    return len;
}

struct error *event_specs_parse(const char *sysfs, const char *text, struct event_specs *out)
{
    do {
        text += strspn(text, " ");

        size_t len = event_text_len(text);

        if (len > EVENT_TEXT_MAX_LEN)
            return error_new("an event's name has at most %d characters", EVENT_TEXT_MAX_LEN);
        if (out->len == EVENT_MAX_SPECS)
            return error_new("at most %d events can be given", EVENT_MAX_SPECS);

        AUTO_FREE char *one = xasprintf("%.*s", (int)len, text);
        struct event_spec spec;
        struct error *error = parse_one(sysfs, one, &spec);

        if (error) {
            event_spec_free(&spec);
            return error;
        }
        VEC_PUSH(out, spec);
        text += len;
    } while (*text++);
    return NULL;
}

void event_spec_free(struct event_spec *spec)
{
    VEC_FOR_EACH(variant, &spec->variants) {
        free(variant->pmu);
        VEC_FREE(&variant->cpus);
    }
    VEC_FREE(&spec->variants);
    free(spec->name);
    free(spec->unit);
    free(spec->tracepoint);
}

void event_specs_free(struct event_specs *specs)
{
    VEC_FOR_EACH(spec, specs)
        event_spec_free(spec);
    VEC_FREE(specs);
}

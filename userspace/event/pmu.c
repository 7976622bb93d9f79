#include "event/pmu.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "event/online_cpus.h"
#include "event/suggest.h"

#define PMU_TYPE_SHIFT 32
#define MAX_TERMS 64
#define LIST_HINT "'cbpfprof list' shows this host's events"

struct term {
    const char *key;
    const char *value; /* or NULL */
};

struct terms {
    struct term items[MAX_TERMS];
    size_t len;
};

static bool parse_number(const char *text, int base, uint64_t *out)
{
    char *end;

    errno = 0;
    *out = strtoull(text, &end, base);
    return isxdigit((unsigned char)*text) && !*end && !errno;
}

bool pmu_parse_raw(const char *text, uint64_t *config)
{
    return *text == 'r' && parse_number(text + 1, 16, config);
}

struct error *pmu_add_variant(const char *sysfs, const char *pmu, struct event_spec *spec)
{
    AUTO_FREE char *type = sysfs_read_pmu(sysfs, pmu, "type");
    AUTO_FREE char *cpus = sysfs_read_pmu(sysfs, pmu, "cpus");
    AUTO_FREE char *mask = sysfs_read_pmu(sysfs, pmu, "cpumask");
    const char *list = cpus ?: mask;
    uint64_t number;

    if (!type || !parse_number(type, 10, &number)) {
        AUTO_NAMES struct name_list pmus = {0};

        sysfs_list_pmus(sysfs, &pmus);
        return event_unknown("PMU", pmu, &pmus, LIST_HINT);
    }
    VEC_PUSH(&spec->variants, (struct event_variant){.attr.type = (uint32_t)number,
                                                     .pmu = xstrdup(pmu),
                                                     .is_uncore = mask && !cpus});
    if (list && *list)
        TRY_CONTEXT(
            id_list_parse(list, EVENT_MAX_CPU, &spec->variants.items[spec->variants.len - 1].cpus),
            "the CPUs of PMU %s", pmu);
    return NULL;
}

void pmu_apply_generic(const struct generic_event *generic, struct event_variant *variant)
{
    uint64_t pmu_type = variant->cpus.len ? variant->attr.type : 0;

    variant->attr.config = generic->config | pmu_type << PMU_TYPE_SHIFT;
    variant->attr.type = generic->type;
}

static __u64 *find_field(struct perf_event_attr *attr, const char *name)
{
    if (!strcmp(name, "config"))
        return &attr->config;
    if (!strcmp(name, "config1"))
        return &attr->config1;
    return strcmp(name, "config2") ? NULL : &attr->config2;
}

/* A format such as "config:0-7,32-35" takes the value's bits from the lowest up. */
static struct error *place_bits(char *format, uint64_t value, struct perf_event_attr *attr)
{
    AUTO_VEC struct id_list bits = {0};
    __u64 *field = find_field(attr, strsep(&format, ":"));

    if (!field || !format)
        return error_new("the PMU keeps it in a field that is not supported");
    TRY(id_list_parse(format, 63, &bits));
    VEC_FOR_EACH(bit, &bits) {
        *field = (*field & ~(1ULL << *bit)) | (value & 1) << *bit;
        value >>= 1;
    }
    return value ? error_new("the value does not fit in %zu bits", bits.len) : NULL;
}

static struct error *unknown_term(const char *sysfs, const char *pmu, const char *key)
{
    AUTO_NAMES struct name_list names = {0};
    AUTO_FREE char *what = xasprintf("event or term of PMU %s:", pmu);

    if (!strcmp(key, "period") || !strcmp(key, "freq"))
        return error_new("term '%s' is not supported: use -c or -F", key);
    sysfs_list_pmu_events(sysfs, pmu, &names);
    sysfs_list_pmu_terms(sysfs, pmu, &names);
    return event_unknown(what, key, &names, LIST_HINT);
}

static struct error *apply_term(const char *sysfs, struct term term, struct event_variant *variant)
{
    AUTO_FREE char *format = sysfs_read_pmu(sysfs, variant->pmu, "format/%s", term.key);
    __u64 *field = find_field(&variant->attr, term.key);
    uint64_t value = 1;

    if (!format && !field) {
        if (term.value || !pmu_parse_raw(term.key, &value))
            return unknown_term(sysfs, variant->pmu, term.key);
        field = &variant->attr.config;
    }
    if (term.value && !parse_number(term.value, strncasecmp(term.value, "0x", 2) ? 10 : 16, &value))
        return error_new("term '%s' needs a number, as in %s=0x1f", term.key, term.key);
    if (format)
        TRY_CONTEXT(place_bits(format, value, &variant->attr), "term '%s'", term.key);
    else
        *field = value;
    return NULL;
}

/* The terms point into `text`. */
static struct error *split_terms(char *text, struct terms *out)
{
    for (char *value; (value = strsep(&text, ","));) {
        const char *key = strsep(&value, "=");

        key += strspn(key, " ");
        if (out->len == MAX_TERMS)
            return error_new("an event has at most %d terms", MAX_TERMS);
        if (*key || value)
            out->items[out->len++] = (struct term){key, value};
    }
    return NULL;
}

static bool has_term(const struct terms *terms, const char *key)
{
    for (size_t i = 0; i < terms->len; i++) {
        if (!strcmp(terms->items[i].key, key))
            return true;
    }
    return false;
}

/* The user's terms come later, and take the place of the definition's. */
static struct error *apply_definition(const char *sysfs, char *definition,
                                      const struct terms *given, struct event_variant *variant)
{
    struct terms terms = {0};

    TRY(split_terms(definition, &terms));
    for (size_t i = 0; i < terms.len; i++) {
        if (!has_term(given, terms.items[i].key))
            TRY(apply_term(sysfs, terms.items[i], variant));
    }
    return NULL;
}

/* Intel samples these only through PEBS, and on some cores loads only beside an auxiliary event. */
static struct error *note_memory_needs(const char *sysfs, const char *name,
                                       struct event_variant *variant)
{
    AUTO_FREE char *auxiliary = sysfs_read_pmu(sysfs, variant->pmu, "events/%s-aux", name);
    struct event_variant leader = {.pmu = variant->pmu};

    variant->needs_precision = true;
    if (auxiliary)
        TRY(apply_definition(sysfs, auxiliary, &(struct terms){0}, &leader));
    variant->leader_config = leader.attr.config;
    return NULL;
}

static void read_scale(const char *sysfs, const char *pmu, const char *name,
                       struct event_spec *spec)
{
    AUTO_FREE char *text = sysfs_read_pmu(sysfs, pmu, "events/%s.scale", name);
    double scale = text ? strtod(text, NULL) : 1;

    spec->scale = isfinite(scale) && scale > 0 ? scale : 1;
    free(spec->unit);
    spec->unit = sysfs_read_pmu(sysfs, pmu, "events/%s.unit", name);
}

static bool is_core(const struct event_variant *variant)
{
    return variant->attr.type == PERF_TYPE_RAW || (variant->cpus.len && !variant->is_uncore);
}

struct error *pmu_apply_terms(const char *sysfs, const char *text, struct event_spec *spec)
{
    struct event_variant *variant = &spec->variants.items[spec->variants.len - 1];
    AUTO_FREE char *copy = xstrdup(text);
    struct terms terms = {0};

    TRY(split_terms(copy, &terms));
    for (size_t i = 0; i < terms.len; i++) {
        struct term term = terms.items[i];
        AUTO_FREE char *definition =
            term.value ? NULL : sysfs_read_pmu(sysfs, variant->pmu, "events/%s", term.key);
        struct generic_event generic;

        if (definition) {
            TRY(apply_definition(sysfs, definition, &terms, variant));
            read_scale(sysfs, variant->pmu, term.key, spec);
            if (!strcmp(term.key, "mem-loads") || !strcmp(term.key, "mem-stores"))
                TRY(note_memory_needs(sysfs, term.key, variant));
        } else if (term.value && *term.value && !strcmp(term.key, "name")) {
            free(spec->name);
            spec->name = xstrdup(term.value);
        } else if (!term.value && is_core(variant) && generic_event_find(term.key, &generic) &&
                   generic.kind != EVENT_SOFTWARE) {
            pmu_apply_generic(&generic, variant);
        } else {
            TRY(apply_term(sysfs, term, variant));
        }
    }
    return NULL;
}

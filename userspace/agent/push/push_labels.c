#include "agent/push/push_labels.h"

#include <ctype.h>
#include <string.h>

#include "agent/push/push_request.h"
#include "base/text.h"
#include "format/otlp/otlp.h"

#define SERVICE_SUFFIX ".service"

static char *choose_name(const char *key, bool plain_names)
{
    AUTO_FREE char *name = xstrdup(strcmp(key, "service.name") ? key : PUSH_SERVICE_LABEL);

    for (char *at = name; plain_names && *at; at++) {
        if (!isalnum((unsigned char)*at))
            *at = '_';
    }
    if (!strncmp(name, "__", 2) || isdigit((unsigned char)*name))
        return xasprintf("label_%s", name);
    return TAKE(name);
}

static void set_label(struct pairs *out, const char *name, const char *text)
{
    size_t len = strnlen(text, PUSH_MAX_LABEL_VALUE_BYTES);

    while (len && (text[len] & 0xc0) == 0x80)
        len--;

    AUTO_FREE char *value = xasprintf("%.*s", (int)len, text);

    pairs_set(out, name, value);
}

/* Scopes and a user's manager hold all kinds of programs, and their names differ at each login. */
static bool names_a_program(const char *unit)
{
    const char *suffix = strrchr(unit, '.');

    return suffix && suffix != unit && !strcmp(suffix, SERVICE_SUFFIX) &&
           !text_starts_with(unit, "user@");
}

static char *choose_service(const struct pairs *labels)
{
    const char *namespace = pairs_get(labels, "namespace");
    const char *container = pairs_get(labels, "container");
    const char *unit = pairs_get(labels, "systemd_unit");
    const char *comm = pairs_get(labels, "comm");

    if (container)
        return namespace ? xasprintf("%s/%s", namespace, container) : xstrdup(container);
    if (unit && names_a_program(unit))
        return xasprintf("%.*s", (int)(strlen(unit) - strlen(SERVICE_SUFFIX)), unit);
    /* Kernel threads are numbered after a slash: kworker/3:1. */
    if (comm)
        return xasprintf("%.*s", (int)(1 + strcspn(comm + 1, "/")), comm);
    return xstrdup("unknown");
}

void push_labels_choose(const struct profile *profile, uint32_t labels, enum push_protocol protocol,
                        struct pairs *out)
{
    struct profile_labels set = profile_labels(profile, labels);

    for (size_t i = 0; i < set.len; i++) {
        const char *key = profile_string(profile, set.items[i].key);

        /* Beside `comm`, it would only use up one of Pyroscope's 30 labels. */
        if (!set.items[i].text || (protocol == PUSH_PYROSCOPE && !strcmp(key, "executable")))
            continue;

        AUTO_FREE char *name = choose_name(key, protocol == PUSH_PYROSCOPE);

        set_label(out, name, profile_string(profile, set.items[i].text));
    }
    if (!pairs_get(out, PUSH_SERVICE_LABEL)) {
        AUTO_FREE char *service = choose_service(out);

        set_label(out, PUSH_SERVICE_LABEL, service);
    }
}

char *push_labels_series(const struct pairs *labels, enum push_protocol protocol)
{
    char *series = xstrdup(pairs_get(labels, PUSH_SERVICE_LABEL));

    VEC_FOR_EACH(label, labels) {
        if (protocol == PUSH_OTLP && otlp_is_resource_label(label->key)) {
            AUTO_FREE char *before = series;

            series = xasprintf("%s\xff%s\xff%s", before, label->key, label->value); /* no UTF-8 */
        }
    }
    return series;
}

#include "store/selection.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "profile/sample_types.h"
#include "profile/streams.h"
#include "profile/values.h"

#define MAX_LEFT_OUT 16

static bool find_type(const struct profile *profile, const char *name, struct value_type *out)
{
    size_t index;
    AUTO_ERROR struct error *missing = profile_value_index(profile, name, &index);

    if (!missing)
        *out = profile->sample_types.items[index];
    return !missing;
}

static struct value_type main_type(const struct profile *profile, const char *wanted)
{
    struct value_type type = {0};

    if (wanted && strcmp(wanted, "samples") != 0 && find_type(profile, wanted, &type))
        return type;
    if (find_type(profile, NULL, &type) && !strcmp(profile_string(profile, type.type), "samples"))
        find_type(profile, "cpu", &type);
    return type;
}

static void leave_out(struct selection *selection, const struct profile *segment)
{
    const char *type = profile_string(segment, main_type(segment, NULL).type);

    VEC_FOR_EACH(known, &selection->left_out) {
        if (!strcmp(known->type, type)) {
            known->duration_ns = profile_value_add(known->duration_ns, segment->duration_ns);
            return;
        }
    }
    if (selection->left_out.len < MAX_LEFT_OUT)
        VEC_PUSH(&selection->left_out, {xstrdup(type), segment->duration_ns});
}

/* Samples of two modes count different things, so that name only chooses the newest mode. */
static bool spans_modes(const struct selection *selection)
{
    return selection->wanted && strcmp(selection->wanted, "samples") != 0;
}

static void narrow_if_different(struct profile *types, const struct profile *other,
                                const char *name)
{
    struct value_type ours = {0}, theirs = {0};

    find_type(types, name, &ours);
    if (!find_type(other, name, &theirs) ||
        strcmp(profile_string(types, ours.unit), profile_string(other, theirs.unit)) != 0 ||
        (sample_types_include(types, other) && sample_types_include(other, types)))
        return;
    types->sample_types.items[0] = ours;
    types->sample_types.len = 1;
}

static void leave_out_streams(struct selection *selection, const struct profile *segment)
{
    for (size_t i = 0; i < streams_count(segment); i++) {
        AUTO_STREAM_VIEW struct profile *view = stream_view_new(segment, i);

        leave_out(selection, view);
    }
}

bool selection_offer(struct selection *selection, struct profile *types)
{
    if (selection->wanted && !streams_have_type(types, selection->wanted)) {
        leave_out_streams(selection, types);
        return true;
    }
    streams_keep(types, streams_find(types, selection->wanted));
    if (selection->types) {
        narrow_if_different(selection->types, types, selection->wanted);
        return true;
    }
    selection->types = sample_types_copy(types);
    selection->types->default_sample_type = profile_add_string(
        selection->types, profile_string(types, main_type(types, selection->wanted).type));
    return spans_modes(selection);
}

struct error *selection_check(const struct selection *selection)
{
    if (selection->types || !selection->left_out.len)
        return NULL;

    AUTO_FREE char *known = xstrdup(selection->left_out.items[0].type);

    for (size_t i = 1; i < selection->left_out.len; i++) {
        AUTO_FREE char *before = known;

        known = xasprintf("%s, %s", before, selection->left_out.items[i].type);
    }

    struct error *error = error_new("no sample type is called '%.100s' in that range: it has %s",
                                    selection->wanted, known);

    error->errnum = ENODATA;
    return error;
}

bool selection_admit(struct selection *selection, struct profile *segment)
{
    if (!selection->types) /* the store has grown since the offers */
        selection_offer(selection, segment);

    const struct profile *types = selection->types;

    if (types)
        streams_keep(
            segment,
            streams_find(segment, profile_string(types, selection_main_type(selection).type)));
    if (!types || !sample_types_include(segment, types) ||
        (!spans_modes(selection) && !sample_types_include(types, segment))) {
        leave_out(selection, segment);
        return false;
    }
    sample_types_keep(segment, types);
    if (spans_modes(selection))
        segment->default_sample_type = profile_add_string(segment, selection->wanted);
    return true;
}

void selection_warn(const struct selection *selection, const struct notice_sink *notices)
{
    if (selection->wanted)
        return;
    VEC_FOR_EACH(other, &selection->left_out)
        notice(notices, NOTICE_WARNING,
               "left out %.1f s that were recorded with other sample types than the newest: ask "
               "for the sample type %s to see them",
               (double)other->duration_ns / NS_PER_SECOND, other->type);
}

struct value_type selection_main_type(const struct selection *selection)
{
    return main_type(selection->types, selection->wanted);
}

void selection_free(struct selection *selection)
{
    profile_release(&selection->types);
    VEC_FOR_EACH(other, &selection->left_out)
        free(other->type);
    VEC_FREE(&selection->left_out);
}

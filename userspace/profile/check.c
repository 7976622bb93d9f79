#include "profile/profile.h"

#include <inttypes.h>

static struct error *check_index(const char *table, size_t index, size_t count)
{
    return index < count ? NULL : error_new("%s %zu does not exist", table, index);
}

static struct error *check_string(const struct profile *profile, uint32_t string)
{
    return check_index("string", string, profile_string_count(profile));
}

static struct error *check_header(const struct profile *profile)
{
    VEC_FOR_EACH(type, &profile->sample_types) {
        TRY(check_string(profile, type->type));
        TRY(check_string(profile, type->unit));
    }
    VEC_FOR_EACH(comment, &profile->comments)
        TRY(check_string(profile, *comment));
    TRY(check_string(profile, profile->default_sample_type));
    TRY(check_string(profile, profile->drop_frames));
    TRY(check_string(profile, profile->keep_frames));
    TRY(check_string(profile, profile->doc_url));
    TRY(check_string(profile, profile->period_type.type));
    TRY(check_string(profile, profile->period_type.unit));
    return check_index("mapping", profile->main_mapping, profile->mappings.len);
}

static struct error *check_mapping(const struct profile *profile, uint32_t index)
{
    const struct profile_mapping *mapping = &profile->mappings.items[index];

    if (mapping->limit < mapping->start)
        return error_new("it ends before it starts");
    TRY(check_string(profile, mapping->path));
    return check_string(profile, mapping->build_id);
}

static struct error *check_function(const struct profile *profile, uint32_t index)
{
    const struct profile_function *function = profile_function(profile, index);

    TRY(check_string(profile, function->name));
    TRY(check_string(profile, function->system_name));
    return check_string(profile, function->filename);
}

static struct error *check_location(const struct profile *profile, uint32_t index)
{
    const struct profile_location *location = &profile->locations.items[index];

    TRY(check_index("mapping", location->mapping, profile->mappings.len));
    if (location->kind == FRAME_INLINED)
        return error_new("only a line can be inlined");
    for (size_t i = 0; i < location->line_count; i++) {
        TRY(check_index("line", location->first_line + i, profile->lines.len));
        TRY(check_index("function", profile->lines.items[location->first_line + i].function,
                        profile_function_count(profile)));
    }

    const struct profile_mapping *mapping = &profile->mappings.items[location->mapping];
    bool is_inside = location->address >= mapping->start && location->address < mapping->limit;

    if (mapping->limit && location->address && !is_inside)
        return error_new("address %#" PRIx64 " is outside its mapping", location->address);
    return NULL;
}

static struct error *check_stack(const struct profile *profile, uint32_t index)
{
    struct profile_stack stack = profile_stack(profile, index);

    for (size_t i = 0; i < stack.len; i++)
        TRY(check_index("location", stack.locations[i], profile->locations.len));
    return NULL;
}

static struct error *check_labels(const struct profile *profile, uint32_t index)
{
    struct profile_labels labels = profile_labels(profile, index);

    for (size_t i = 0; i < labels.len; i++) {
        const struct profile_label *label = &labels.items[i];

        TRY(check_string(profile, label->key));
        TRY(check_string(profile, label->text));
        TRY(check_string(profile, label->unit));
        if (!label->key)
            return error_new("a key is empty");
        if (label->text && label->number)
            return error_new("a label has both a text and a number");
    }
    return NULL;
}

static struct error *check_sample(const struct profile *profile, uint32_t index)
{
    struct profile_sample sample = profile_sample(profile, index);
    size_t width = profile->sample_types.len;

    if (!width || profile->values.len != profile_sample_count(profile) * width)
        return error_new("its values do not match the sample types");
    TRY(check_index("stack", sample.stack, intern_count(&profile->stacks)));
    return check_index("label set", sample.labels, intern_count(&profile->label_sets));
}

static struct error *check_moment(const struct profile *profile, uint32_t index)
{
    return check_index("sample", profile->moments.items[index].sample,
                       profile_sample_count(profile));
}

struct error *profile_check(const struct profile *profile)
{
    const struct {
        const char *name;
        size_t count;
        struct error *(*check)(const struct profile *profile, uint32_t index);
    } tables[] = {
        {"mapping", profile->mappings.len, check_mapping},
        {"function", profile_function_count(profile), check_function},
        {"location", profile->locations.len, check_location},
        {"stack", intern_count(&profile->stacks), check_stack},
        {"label set", intern_count(&profile->label_sets), check_labels},
        {"sample", profile_sample_count(profile), check_sample},
        {"moment", profile->moments.len, check_moment},
    };

    TRY(check_header(profile));
    for (size_t table = 0; table < ARRAY_LEN(tables); table++) {
        for (uint32_t i = 0; i < tables[table].count; i++)
            TRY_CONTEXT(tables[table].check(profile, i), "%s %u", tables[table].name, i);
    }
    return NULL;
}

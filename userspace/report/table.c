/* A row is a *group*, the cells that come from a sample's labels, and a *site*, the cells that come
 * from a frame. Each is worked out once, so the walk over the stacks only adds numbers. */
#include "report/table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "profile/frames.h"
#include "profile/levels.h"
#include "profile/owners.h"
#include "profile/values.h"

struct site {
    uint32_t latest_group; /* plus one */
    uint32_t latest_row;
};

struct site_run {
    uint32_t first; /* in `location_sites` */
    uint32_t count; /* 0 until it is worked out */
};

struct row_key {
    uint32_t group;
    uint32_t site;
};

struct builder {
    const struct profile *profile;
    const struct table_observer *observer; /* or NULL */
    struct table *table;
    bool is_heap;
    struct intern group_cells; /* texts by key; 0 for the keys of the other sort */
    struct intern site_cells;
    struct intern row_keys;
    uint32_t *group_of_labels; /* plus one */
    struct site_run *run_of_location;
    VEC(uint32_t) location_sites;
    VEC(struct site) sites;
    VEC(uint32_t) last_sample_of_row; /* plus one; so that recursion counts once */
};

static bool is_from_labels(const struct table_key *key)
{
    return key->kind == TABLE_KEY_LABEL || key->kind == TABLE_KEY_THREAD;
}

static uint32_t add_text(struct builder *builder, const char *text)
{
    return intern_add(&builder->table->texts, text, strlen(text) + 1);
}

static char *label_text(const struct profile *profile, uint32_t labels, const char *key)
{
    const struct profile_label *label = profile_find_label(profile, labels, key);

    if (!label)
        return xstrdup(TABLE_NO_LABEL);
    if (label->text)
        return xstrdup(profile_string(profile, label->text));
    return xasprintf("%" PRId64, label->number);
}

static char *thread_text(const struct profile *profile, uint32_t labels)
{
    const char *name_key =
        profile_find_label(profile, labels, "thread_comm") ? "thread_comm" : "comm";
    AUTO_FREE char *tid = label_text(profile, labels, "tid");
    AUTO_FREE char *name = label_text(profile, labels, name_key);

    return xasprintf("%s:%s", tid, name);
}

static uint32_t group_of(struct builder *builder, uint32_t labels)
{
    const struct table_keys *keys = &builder->table->keys;

    if (!builder->group_of_labels[labels]) {
        uint32_t cells[TABLE_MAX_KEYS] = {0};

        for (size_t i = 0; i < keys->len; i++) {
            if (!is_from_labels(&keys->items[i]))
                continue;

            AUTO_FREE char *text = keys->items[i].kind == TABLE_KEY_THREAD
                                       ? thread_text(builder->profile, labels)
                                       : label_text(builder->profile, labels, keys->items[i].name);

            cells[i] = add_text(builder, text);
        }
        builder->group_of_labels[labels] =
            intern_add(&builder->group_cells, cells, sizeof(cells)) + 1;
    }
    return builder->group_of_labels[labels] - 1;
}

static const char *dso_text(const struct profile *profile, const struct profile_location *location)
{
    const char *path = profile_string(profile, profile->mappings.items[location->mapping].path);
    const char *slash = strrchr(path, '/');

    if (!strcmp(path, ANONYMOUS_MAPPING_NAME))
        return FRAME_NAME_ANONYMOUS;
    if (!*path)
        return location->kind == FRAME_KERNEL ? KERNEL_MAPPING_NAME : FRAME_NAME_UNKNOWN;
    return slash && slash[1] ? slash + 1 : path;
}

/* `line` is NULL for a location that has no name. */
static uint32_t frame_cell(struct builder *builder, enum table_key_kind kind,
                           const struct profile_location *location, const struct profile_line *line)
{
    const struct profile *profile = builder->profile;
    struct profile_function function =
        line ? *profile_function(profile, line->function) : (struct profile_function){0};

    if (kind == TABLE_KEY_SYMBOL || location->kind == FRAME_MARKER)
        return add_text(builder,
                        frames_text(profile, function.name ? function.name : function.system_name));
    if (kind == TABLE_KEY_DSO)
        return add_text(builder, dso_text(profile, location));

    const char *file = frames_text(profile, function.filename);

    if (kind == TABLE_KEY_FILE || !line || !line->line)
        return add_text(builder, file);

    AUTO_FREE char *place = xasprintf("%s:%" PRIu32, file, line->line);

    return add_text(builder, place);
}

static void add_site(struct builder *builder, const struct profile_location *location,
                     const struct profile_line *line)
{
    const struct table_keys *keys = &builder->table->keys;
    uint32_t cells[TABLE_MAX_KEYS] = {0};

    for (size_t i = 0; i < keys->len; i++) {
        if (!is_from_labels(&keys->items[i]))
            cells[i] = frame_cell(builder, keys->items[i].kind, location, line);
    }

    uint32_t site = intern_add(&builder->site_cells, cells, sizeof(cells));

    if (site >= builder->sites.len)
        VEC_PUSH(&builder->sites, {0});
    VEC_PUSH(&builder->location_sites, site);
}

/* The index past the last location stands for the one frame of an empty stack. */
static struct site_run sites_of(struct builder *builder, uint32_t index)
{
    const struct profile *profile = builder->profile;
    struct site_run *run = &builder->run_of_location[index];

    if (run->count)
        return *run;

    struct profile_location location = index < profile->locations.len
                                           ? profile->locations.items[index]
                                           : (struct profile_location){0};

    run->first = (uint32_t)builder->location_sites.len;
    if (!location.line_count)
        add_site(builder, &location, NULL);
    for (uint32_t i = 0; i < location.line_count; i++)
        add_site(builder, &location, &profile->lines.items[location.first_line + i]);
    run->count = (uint32_t)builder->location_sites.len - run->first;
    return *run;
}

static uint32_t row_of(struct builder *builder, struct row_key key)
{
    struct site *site = &builder->sites.items[key.site];

    if (site->latest_group != key.group + 1) {
        *site = (struct site){key.group + 1, intern_add(&builder->row_keys, &key, sizeof(key))};
        if (site->latest_row >= builder->table->rows.len) {
            VEC_PUSH(&builder->table->rows, {0});
            VEC_PUSH(&builder->last_sample_of_row, 0);
        }
    }
    return site->latest_row;
}

static void count_frame(struct builder *builder, struct row_key key, uint32_t sample, int64_t value,
                        bool is_self)
{
    uint32_t number = row_of(builder, key);
    struct table_row *row = &builder->table->rows.items[number];

    if (builder->last_sample_of_row.items[number] == sample + 1)
        return;
    builder->last_sample_of_row.items[number] = sample + 1;
    if (is_self)
        row->self = profile_value_add(row->self, value);
    row->total = profile_value_add(row->total, value);
    if (builder->observer)
        builder->observer->count(builder->observer->context, number, sample, is_self);
}

static void count_sample(struct builder *builder, uint32_t index, int64_t value)
{
    struct profile_sample sample = profile_sample(builder->profile, index);
    struct profile_stack stack = profile_stack(builder->profile, sample.stack);
    struct row_key key = {.group = group_of(builder, sample.labels)};
    uint32_t no_location = (uint32_t)builder->profile->locations.len;
    struct frame_index self =
        builder->is_heap ? owner_of_stack(builder->profile, stack) : (struct frame_index){0};

    if (!stack.len)
        stack = (struct profile_stack){&no_location, 1};

    struct site_run run = sites_of(builder, stack.locations[self.depth]);

    key.site = builder->location_sites.items[run.first + self.line];
    count_frame(builder, key, index, value, true);
    for (size_t depth = 0; depth < stack.len; depth++) {
        run = sites_of(builder, stack.locations[depth]);
        for (uint32_t i = 0; i < run.count; i++) {
            key.site = builder->location_sites.items[run.first + i];
            count_frame(builder, key, index, value, false);
        }
    }
}

static void fill_cells(const struct builder *builder)
{
    struct table *table = builder->table;
    size_t width = table->keys.len;

    table->cells = xcalloc(table->rows.len * width, sizeof(*table->cells));
    for (uint32_t row = 0; row < intern_count(&builder->row_keys); row++) {
        const struct row_key *key = (const void *)intern_get(&builder->row_keys, row).data;
        const uint32_t *group = (const void *)intern_get(&builder->group_cells, key->group).data;
        const uint32_t *site = (const void *)intern_get(&builder->site_cells, key->site).data;
        const char **cells = table->cells + row * width;

        for (size_t i = 0; i < width; i++)
            cells[i] = (const char *)intern_get(&table->texts, group[i] + site[i]).data;
        table->rows.items[row].cells = cells;
    }
}

void table_build(const struct profile *profile, const struct table_keys *keys, size_t value,
                 struct table *out)
{
    table_build_observed(profile, keys, value, NULL, out);
}

void table_build_observed(const struct profile *profile, const struct table_keys *keys,
                          size_t value, const struct table_observer *observer, struct table *out)
{
    AUTO_FREE uint32_t *groups = xcalloc(intern_count(&profile->label_sets), sizeof(*groups));
    AUTO_FREE struct site_run *runs = xcalloc(profile->locations.len + 1, sizeof(*runs));
    struct builder builder = {
        .profile = profile,
        .observer = observer,
        .table = out,
        .is_heap = type_is_heap(profile_string(profile, profile->sample_types.items[value].type)),
        .group_of_labels = groups,
        .run_of_location = runs,
    };

    *out = (struct table){.keys = *keys, .sum = profile_value_magnitude(profile, value)};
    VEC_RESERVE(&out->rows, 1);
    VEC_RESERVE(&builder.last_sample_of_row, 1);
    for (uint32_t sample = 0; sample < profile_sample_count(profile); sample++) {
        int64_t amount = profile_values(profile, sample)[value];

        if (amount)
            count_sample(&builder, sample, amount);
    }
    fill_cells(&builder);
    intern_free(&builder.group_cells);
    intern_free(&builder.site_cells);
    intern_free(&builder.row_keys);
    VEC_FREE(&builder.location_sites);
    VEC_FREE(&builder.sites);
    VEC_FREE(&builder.last_sample_of_row);
}

int table_compare_cells(const char *const *a, const char *const *b, size_t count)
{
    int order = 0;

    for (size_t i = 0; i < count && !order; i++)
        order = strcmp(a[i], b[i]);
    return order;
}

struct ordering {
    enum table_order order;
    size_t key_count;
};

static int compare_rows(const void *left, const void *right, void *context)
{
    const struct ordering *ordering = context;
    const struct table_row *a = left, *b = right;
    int by_self = COMPARE(b->self, a->self), by_total = COMPARE(b->total, a->total);
    int order = 0;

    if (ordering->order == TABLE_BY_SELF)
        order = by_self ? by_self : by_total;
    else if (ordering->order == TABLE_BY_TOTAL)
        order = by_total ? by_total : by_self;
    return order ? order : table_compare_cells(a->cells, b->cells, ordering->key_count);
}

void table_sort(struct table *table, enum table_order order)
{
    struct ordering ordering = {order, table->keys.len};

    if (table->rows.len)
        qsort_r(table->rows.items, table->rows.len, sizeof(struct table_row), compare_rows,
                &ordering);
}

void table_free(struct table *table)
{
    VEC_FREE(&table->rows);
    intern_free(&table->texts);
    free(table->cells);
    *table = (struct table){0};
}

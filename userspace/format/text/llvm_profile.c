/* The file is a tree: functions hold lines and inlined calls, and lines hold call targets. */
#include "format/text/llvm_profile.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "profile/frames.h"
#include "profile/levels.h"
#include "profile/namesakes.h"
#include "profile/values.h"

#define MAX_INLINE_DEPTH 255
#define OFFSET_MASK 0xffff /* the compiler masks a line that lies above its function likewise */

enum node_kind {
    NODE_LINE,
    NODE_FUNCTION,
    NODE_TARGET,
};

struct node_key {
    uint32_t parent; /* 0 is the root */
    uint32_t offset;
    uint32_t discriminator; /* of an outermost function: what tells it from its namesakes */
    uint32_t kind;
    uint32_t name; /* in `names` */
};

struct node {
    struct node_key key;
    uint32_t number;
    uint32_t last_sample; /* plus one: recursion counts once */
    int64_t count;
    int64_t head_count;
    size_t first_child; /* once sorted; or 0 */
    bool is_left_out;
};

struct tree {
    const struct profile *profile;
    struct intern names; /* 0 is "" */
    struct intern qualifiers;
    struct intern keys;
    VEC(struct node) nodes; /* numbered as their keys are, until they are sorted */
    struct intern instructions;
    VEC(int64_t) instruction_counts;
    uint32_t *location_nodes; /* UINT32_MAX until known */
};

static void tree_free(struct tree *tree)
{
    intern_free(&tree->names);
    intern_free(&tree->qualifiers);
    intern_free(&tree->keys);
    VEC_FREE(&tree->nodes);
    intern_free(&tree->instructions);
    VEC_FREE(&tree->instruction_counts);
    free_by_reference(&tree->location_nodes);
}

static uint32_t add_node(struct tree *tree, struct node_key key)
{
    uint32_t number = intern_add(&tree->keys, &key, sizeof(key));

    if (number >= tree->nodes.len)
        VEC_PUSH(&tree->nodes, {.key = key, .number = number});
    return number;
}

/* The name that the compiler knows, or 0 for one that the format cannot hold. */
static uint32_t add_name(struct tree *tree, uint32_t index)
{
    static const char *const suffixes[] = {".cold",  ".llvm.",      ".part.",
                                           ".isra.", ".constprop.", "@plt"};
    const struct profile_function *function = profile_function(tree->profile, index);
    const char *name = profile_string(tree->profile, function->system_name ?: function->name);
    size_t len = strlen(name);

    for (size_t i = 0; i < ARRAY_LEN(suffixes); i++) {
        const char *suffix = strstr(name, suffixes[i]);

        len = suffix ? MIN(len, (size_t)(suffix - name)) : len;
    }
    for (size_t i = 0; i < len; i++) {
        if ((uint8_t)name[i] <= ' ' || (uint8_t)name[i] > '~' || name[i] == ':')
            return 0;
    }
    return !len || strchr("0123456789#![", name[0]) ? 0 : intern_add(&tree->names, name, len);
}

static uint32_t add_qualifier(struct tree *tree, uint32_t function)
{
    const char *name =
        profile_string(tree->profile, profile_function(tree->profile, function)->name);
    const char *qualifier = name + namesakes_bare_length(name);
    bool is_address = text_starts_with(qualifier, " [0x"); /* from --keep-addr */

    return intern_add(&tree->qualifiers, qualifier, is_address ? 0 : strlen(qualifier));
}

/* Clang packs a duplication factor and a copy's number above the base. */
static uint32_t base_discriminator(uint32_t packed)
{
    uint32_t bits = packed >> 1;

    if (packed & 1)
        return 0;
    return (bits & 0x1f) | (bits & 0x20 ? (bits >> 1) & 0xfe0 : 0);
}

/* The node of a location's line; of its function where it has no line; or else 0. A call that was
 * inlined from a function that cannot be written counts as the line that makes it. */
static uint32_t place_location(struct tree *tree, const struct profile_location *location)
{
    struct node_key key = {0};
    uint32_t line_number = 0;

    for (size_t depth = 0; depth < MIN(location->line_count, MAX_INLINE_DEPTH); depth++) {
        const struct profile_line *line =
            &tree->profile->lines.items[location->first_line + location->line_count - 1 - depth];
        uint32_t start_line = profile_function(tree->profile, line->function)->start_line;
        uint32_t name = start_line ? add_name(tree, line->function) : 0;

        if (!name)
            break;
        key.kind = NODE_FUNCTION;
        key.name = name;
        if (!depth)
            key.discriminator = add_qualifier(tree, line->function);
        key = (struct node_key){add_node(tree, key), (line->line - start_line) & OFFSET_MASK,
                                base_discriminator(line->discriminator), NODE_LINE, 0};
        line_number = line->line;
    }
    return line_number ? add_node(tree, key) : key.parent;
}

static uint32_t node_of(struct tree *tree, uint32_t index)
{
    const struct profile_location *location = &tree->profile->locations.items[index];

    if (tree->location_nodes[index] == UINT32_MAX)
        tree->location_nodes[index] =
            location->kind == FRAME_NATIVE ? place_location(tree, location) : 0;
    return tree->location_nodes[index];
}

static void add_to_totals(struct tree *tree, uint32_t number, int64_t count)
{
    for (; number; number = tree->nodes.items[number].key.parent) {
        struct node *node = &tree->nodes.items[number];

        if (node->key.kind == NODE_FUNCTION)
            node->count = profile_value_add(node->count, count);
    }
}

/* A line runs as often as each of its instructions, so their counts are not added up. */
static void count_leaf(struct tree *tree, uint32_t index, int64_t count)
{
    const struct profile_location *location = &tree->profile->locations.items[index];
    const struct profile_mapping *mapping = &tree->profile->mappings.items[location->mapping];
    uint32_t number = node_of(tree, index);
    struct node *node = &tree->nodes.items[number];

    add_to_totals(tree, number, count);
    if (!number || node->key.kind != NODE_LINE)
        return;

    const uint64_t key[] = {number, location->address - mapping->start + mapping->file_offset};
    uint32_t instruction = intern_add(&tree->instructions, key, sizeof(key));

    if (instruction >= tree->instruction_counts.len)
        VEC_PUSH(&tree->instruction_counts, 0);

    int64_t *sum = &tree->instruction_counts.items[instruction];
    struct node *function = &tree->nodes.items[node->key.parent];

    *sum = profile_value_add(*sum, count);
    node->count = MAX(node->count, *sum);
    if (!node->key.offset)
        function->head_count = MAX(function->head_count, *sum);
}

static void count_call(struct tree *tree, uint32_t caller, uint32_t callee, uint32_t sample,
                       int64_t count)
{
    const struct profile_location *target = &tree->profile->locations.items[callee];
    uint32_t line = node_of(tree, caller);

    if (!line || tree->nodes.items[line].key.kind != NODE_LINE || target->kind != FRAME_NATIVE ||
        frames_is_unnamed(tree->profile, callee))
        return;

    uint32_t name = add_name(
        tree, tree->profile->lines.items[target->first_line + target->line_count - 1].function);

    if (!name)
        return;

    uint32_t number = add_node(tree, (struct node_key){line, .kind = NODE_TARGET, .name = name});
    struct node *node = &tree->nodes.items[number];

    if (node->last_sample != sample + 1)
        node->count = profile_value_add(node->count, count);
    node->last_sample = sample + 1;
}

/* Returns how many lines there are. */
static size_t build(struct tree *tree, size_t value)
{
    const struct profile *profile = tree->profile;
    size_t line_count = 0;

    tree->location_nodes = xcalloc(profile->locations.len, sizeof(uint32_t));
    memset(tree->location_nodes, 0xff, profile->locations.len * sizeof(uint32_t));
    intern_add(&tree->names, "", 0);
    add_node(tree, (struct node_key){.kind = NODE_FUNCTION});
    for (uint32_t sample = 0; sample < profile_sample_count(profile); sample++) {
        struct profile_stack stack = profile_stack(profile, profile_sample(profile, sample).stack);
        int64_t count = profile_values(profile, sample)[value];

        if (count <= 0 || !stack.len)
            continue;
        count_leaf(tree, stack.locations[0], count);
        for (size_t i = 1; i < stack.len; i++)
            count_call(tree, stack.locations[i], stack.locations[i - 1], sample, count);
    }
    /* A line that was seen only as a caller did run, and 0 would tell the compiler otherwise. */
    VEC_FOR_EACH(node, &tree->nodes) {
        line_count += node->key.kind == NODE_LINE;
        if (node->key.kind == NODE_LINE && !node->count) {
            node->count = 1;
            add_to_totals(tree, node->number, 1);
        }
    }
    return line_count;
}

static int compare_nodes(const void *left, const void *right)
{
    const struct node *a = left, *b = right;

    if (!a->key.parent && !b->key.parent)
        return COMPARE(b->count, a->count) ?: COMPARE(a->number, b->number);
    return COMPARE(a->key.parent, b->key.parent)                 ?:
           COMPARE(a->key.offset, b->key.offset)                 ?:
           COMPARE(a->key.discriminator, b->key.discriminator)   ?:
           COMPARE(a->key.kind, b->key.kind)                     ?:
           COMPARE(b->count, a->count)                           ?: COMPARE(a->number, b->number);
}

static void sort_nodes(struct tree *tree)
{
    AUTO_FREE size_t *first_children = xcalloc(tree->nodes.len, sizeof(size_t));

    vec_sort(tree->nodes.items + 1, tree->nodes.len - 1, sizeof(struct node), compare_nodes);
    for (size_t i = tree->nodes.len - 1; i > 0; i--)
        first_children[tree->nodes.items[i].key.parent] = i;
    VEC_FOR_EACH(node, &tree->nodes)
        node->first_child = first_children[node->number];
}

static void put_number(struct output_file *file, const char *before, int64_t number)
{
    char text[32];

    output_file_write(file, text, snprintf(text, sizeof(text), "%s%" PRId64, before, number));
}

static void put_children(const struct tree *tree, const struct node *parent, size_t depth,
                         struct output_file *file)
{
    for (size_t i = parent->first_child;
         i && i < tree->nodes.len && tree->nodes.items[i].key.parent == parent->number; i++) {
        const struct node *node = &tree->nodes.items[i];
        struct span name = intern_get(&tree->names, node->key.name);

        if (node->is_left_out)
            continue;
        if (node->key.kind == NODE_TARGET) {
            output_file_write(file, " ", 1);
        } else if (depth) {
            for (size_t level = 0; level < depth; level++)
                output_file_write(file, " ", 1);
            put_number(file, "", node->key.offset);
            if (node->key.discriminator)
                put_number(file, ".", node->key.discriminator);
            output_file_write(file, ": ", 2);
        }
        if (name.len)
            output_file_write(file, name.data, name.len);
        put_number(file, name.len ? ":" : "", node->count);
        if (!depth)
            put_number(file, ":", node->head_count);
        if (node->key.kind == NODE_FUNCTION)
            output_file_write(file, "\n", 1);
        put_children(tree, node, depth + 1, file);
        if (node->key.kind == NODE_LINE)
            output_file_write(file, "\n", 1);
    }
}

/* The format knows a function by its symbol alone, so it can hold one of several namesakes. The
 * lines of one mean nothing in another, and only the hottest is kept. */
static void leave_out_namesakes(struct tree *tree, struct output_file *file)
{
    AUTO_FREE bool *is_taken = xcalloc(intern_count(&tree->names), sizeof(*is_taken));

    for (size_t i = 1; i < tree->nodes.len && !tree->nodes.items[i].key.parent; i++) {
        struct node *node = &tree->nodes.items[i];
        struct span name = intern_get(&tree->names, node->key.name);
        struct span qualifier = intern_get(&tree->qualifiers, node->key.discriminator);

        node->is_left_out = is_taken[node->key.name];
        is_taken[node->key.name] = true;
        if (!node->is_left_out)
            continue;

        AUTO_FREE char *line = xasprintf("# left out for a hotter namesake: %.*s%.*s",
                                         (int)name.len, (const char *)name.data, (int)qualifier.len,
                                         qualifier.len ? (const char *)qualifier.data : "");
        AUTO_FREE char *safe = text_for_terminal(line);

        output_file_write(file, safe, strlen(safe));
        put_number(file, ", ", node->count);
        output_file_write(file, "\n", 1);
    }
}

struct error *llvm_profile_write(const struct profile *profile,
                                 const struct format_options *options, struct output_file *file)
{
    AUTO(tree_free) struct tree tree = {.profile = profile};
    size_t value;

    TRY(profile_value_index(profile, options ? options->sample_type : NULL, &value));
    if (type_is_heap(profile_type_name(profile, value)))
        return error_new("--llvm-prof tells the compiler how often code runs, which %s does not "
                         "say: record CPU time",
                         profile_type_name(profile, value));
    if (!build(&tree, value))
        return error_new("--llvm-prof needs the source lines of native code and the first lines of "
                         "its functions, and no sample has them: build the program with -g, or "
                         "-gline-tables-only -fdebug-info-for-profiling");
    sort_nodes(&tree);
    leave_out_namesakes(&tree, file);
    put_children(&tree, &tree.nodes.items[0], 0, file);
    return NULL;
}

/* The samples are split by their next frame, level by level. A branch that is too small to show is
 * never split, so the cost follows what is shown. */
#include "report/call_tree.h"

#include <math.h>
#include <string.h>

#include "profile/frames.h"
#include "profile/namesakes.h"
#include "profile/values.h"

/* What is left of one sample's way from the root. */
struct path {
    size_t next; /* in `names` */
    uint32_t left;
    bool starts_at_leaf;
    bool is_repeat; /* the root has counted this sample already */
    int64_t value;
};

struct branch {
    struct call_node node;
    uint32_t name;
    uint32_t first_path;
    uint32_t path_count;
};

struct grower {
    const struct profile *profile;
    const struct call_tree_request *request;
    double min_value_x100;
    bool is_pruned;
    struct frame_names names;
    VEC(struct path) paths;
    VEC(struct path) unsorted;
    VEC(struct branch) children;
    VEC(struct branch) waiting; /* the next to be printed is last */
    uint32_t *child_of_name;    /* plus one */
};

static void reverse(struct frame_names *names)
{
    for (size_t low = 0, high = names->len - 1; low < high; low++, high--) {
        uint32_t name = names->items[low];

        names->items[low] = names->items[high];
        names->items[high] = name;
    }
}

/* A frame that is called [unknown] is one with a frame that has no name. */
static uint32_t find_unknown(const struct profile *profile)
{
    uint32_t name = profile_string_count(profile) - 1;

    while (name && strcmp(profile_string(profile, name), FRAME_NAME_UNKNOWN) != 0)
        name--;
    return name;
}

static void add_path(struct grower *grower, const struct frame_names *names, size_t start,
                     int64_t value)
{
    const struct call_tree_request *request = grower->request;
    /* A function that calls itself would hide who called it first. So that caller gets the sample
     * too, and the recursion shows as one level. */
    size_t outermost = start;

    while (request->function && request->direction == CALL_TREE_CALLERS &&
           outermost + 1 < names->len && names->items[outermost + 1] == names->items[start])
        outermost++;

    bool recurses = outermost > start;
    uint32_t len = (uint32_t)(names->len - outermost);

    VEC_PUSH(&grower->paths, {grower->names.len + recurses, len, !start, false, value});
    if (recurses)
        VEC_PUSH(&grower->paths, {grower->names.len, len + 1, !start, true, value});
    VEC_APPEND(&grower->names, names->items + outermost - recurses, len + recurses);
}

static void collect_paths(struct grower *grower)
{
    const struct profile *profile = grower->profile;
    const struct call_tree_request *request = grower->request;
    uint32_t unknown = find_unknown(profile);
    AUTO_VEC struct frame_names names = {0};
    /* By name: the first sample that has not yet been given to this root. */
    AUTO_FREE uint32_t *next_sample = xcalloc(profile_string_count(profile), sizeof(uint32_t));

    for (uint32_t name = 0; request->function && name < profile_string_count(profile); name++) {
        if (!namesakes_match(frames_text(profile, name), request->function))
            next_sample[name] = UINT32_MAX;
    }
    for (uint32_t sample = 0; sample < profile_sample_count(profile); sample++) {
        int64_t value = profile_values(profile, sample)[request->value];

        frames_of_stack(profile, profile_sample(profile, sample).stack, &names);
        VEC_FOR_EACH(name, &names)
            *name = *name == unknown ? 0 : *name;
        if (request->direction == CALL_TREE_CALLEES)
            reverse(&names);
        for (size_t start = 0; value && start < (request->function ? names.len : 1); start++) {
            if (next_sample[names.items[start]] > sample)
                continue;
            next_sample[names.items[start]] = sample + 1;
            add_path(grower, &names, start, value);
        }
    }
}

static struct branch *child_for(struct grower *grower, const struct path *path, uint32_t depth)
{
    uint32_t name = grower->names.items[path->next];

    if (!grower->child_of_name[name]) {
        VEC_PUSH(
            &grower->children,
            {.node = {.name = frames_text(grower->profile, name), .depth = depth}, .name = name});
        grower->child_of_name[name] = (uint32_t)grower->children.len;
    }
    return &grower->children.items[grower->child_of_name[name] - 1];
}

/* Fills `children`, and moves each one's paths together and one frame on. */
static void split_paths(struct grower *grower, uint32_t first, uint32_t count, uint32_t depth)
{
    bool is_callers = grower->request->direction == CALL_TREE_CALLERS;

    grower->children.len = grower->unsorted.len = 0;
    for (uint32_t i = first; i < first + count; i++) {
        const struct path *path = &grower->paths.items[i];

        if (!path->left)
            continue;

        struct branch *child = child_for(grower, path, depth);
        int64_t value = path->is_repeat && !depth ? 0 : path->value;

        child->path_count++;
        child->node.total = profile_value_add(child->node.total, value);
        if (is_callers ? path->starts_at_leaf : path->left == 1)
            child->node.self = profile_value_add(child->node.self, value);
        VEC_PUSH(&grower->unsorted, *path);
    }
    VEC_FOR_EACH(child, &grower->children) {
        first += child->path_count;
        child->first_path = first;
    }
    VEC_FOR_EACH(path, &grower->unsorted) {
        struct branch *child = child_for(grower, path, depth);

        path->next++;
        path->left--;
        grower->paths.items[--child->first_path] = *path;
    }
    VEC_FOR_EACH(child, &grower->children)
        grower->child_of_name[child->name] = 0;
}

static int compare_smallest_first(const void *left, const void *right)
{
    const struct call_node *a = &((const struct branch *)left)->node;
    const struct call_node *b = &((const struct branch *)right)->node;

    return a->total != b->total ? COMPARE(a->total, b->total) : strcmp(b->name, a->name);
}

static void add_children(struct grower *grower, uint32_t first, uint32_t count, uint32_t depth)
{
    bool is_asked_for = !depth && grower->request->function;
    bool is_last = true;

    split_paths(grower, first, count, depth);
    VEC_SORT(&grower->children, compare_smallest_first);
    VEC_FOR_EACH(child, &grower->children) {
        if (!is_asked_for && 100 * fabs((double)child->node.total) < grower->min_value_x100) {
            grower->is_pruned = true;
            continue;
        }
        child->node.is_last = is_last;
        is_last = false;
        VEC_PUSH(&grower->waiting, *child);
    }
}

void call_tree_build(const struct profile *profile, const struct call_tree_request *request,
                     struct call_tree *out)
{
    AUTO_FREE uint32_t *child_of_name = xcalloc(profile_string_count(profile), sizeof(uint32_t));
    struct grower grower = {.profile = profile, .request = request, .child_of_name = child_of_name};

    *out = (struct call_tree){.sum = profile_value_magnitude(profile, request->value)};
    collect_paths(&grower);
    grower.min_value_x100 = request->min_percent * (double)out->sum;
    add_children(&grower, 0, (uint32_t)grower.paths.len, 0);
    while (grower.waiting.len) {
        struct branch branch = grower.waiting.items[--grower.waiting.len];

        VEC_PUSH(&out->nodes, branch.node);
        if (branch.node.depth + 1 != request->max_depth)
            add_children(&grower, branch.first_path, branch.path_count, branch.node.depth + 1);
    }
    out->is_pruned = grower.is_pruned;
    VEC_FREE(&grower.names);
    VEC_FREE(&grower.paths);
    VEC_FREE(&grower.unsorted);
    VEC_FREE(&grower.children);
    VEC_FREE(&grower.waiting);
}

void call_tree_free(struct call_tree *tree)
{
    VEC_FREE(&tree->nodes);
}

/* Who calls what, as a tree of function names. Each sample lies on one path of it. */
#pragma once

#include "profile/profile.h"

enum call_direction {
    CALL_TREE_CALLEES, /* from the threads' entries, or from a function's outermost frame */
    CALL_TREE_CALLERS, /* from the leaves, or from a function's innermost frame */
};

struct call_tree_request {
    enum call_direction direction;
    size_t value;         /* the index of a sample type */
    const char *function; /* the root, or the roots' bare name; NULL for the whole profile */
    double min_percent;   /* of the whole profile; nodes below it are left out */
    uint32_t max_depth;   /* in levels; 0 for all */
};

struct call_node {
    const char *name; /* the profile's own; foreign text, see report/columns.h */
    int64_t total;    /* of the samples that pass this way */
    int64_t self;   /* of those, the ones whose leaf is this node; among callers, the path's root */
    uint32_t depth; /* 0 for a root */
    bool is_last;   /* of its parent's children */
};

/* A zeroed one is empty. */
struct call_tree {
    VEC(struct call_node) nodes; /* as they are printed: each before its children, largest first */
    int64_t sum;                 /* over the whole profile, without signs */
    bool is_pruned;              /* a node was below `min_percent` */
};

#define AUTO_CALL_TREE AUTO(call_tree_free)

/* There are no nodes if no sample holds the function. A function that is asked for is a root even
 * below `min_percent`. */
void call_tree_build(const struct profile *profile, const struct call_tree_request *request,
                     struct call_tree *out);

void call_tree_free(struct call_tree *tree);

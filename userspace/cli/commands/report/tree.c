#include "cli/commands/report/tree.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli/report_print.h"
#include "report/amount.h"
#include "report/columns.h"

/* Deeper levels start again at the left, after their depth as a number. */
#define MAX_LEVELS 128
#define MIN_LEVELS 4
#define MIN_NAME_WIDTH 8

struct guides {
    uint32_t levels; /* that fit side by side */
    bool is_open[MAX_LEVELS];
};

/* Returns the cells that it took. */
static size_t print_guides(struct guides *guides, const struct call_node *node)
{
    uint32_t level = node->depth % guides->levels;
    int width = 0;

    guides->is_open[level] = !node->is_last;
    if (node->depth >= guides->levels)
        width += printf("[%" PRIu32 "] ", node->depth - level);
    for (uint32_t i = 1; i < level; i++)
        width += printf("%s", guides->is_open[i] ? "| " : "  ");
    if (level)
        width += printf("%s", node->is_last ? "`-" : "|-");
    return (size_t)width;
}

static void print_text(const struct call_tree *tree, const char *title, const char *unit)
{
    size_t line_width = print_line_width();
    int width = (int)strlen("total");

    VEC_FOR_EACH(node, &tree->nodes)
        width = amount_widen(width, node->total, unit);
    putchar('\n');

    size_t used = (size_t)printf("%7s  %7s  %*s  ", "total%", "self%", width, "total");
    size_t room = line_width > used ? line_width - used : 0;
    size_t levels = room / 4 < MAX_LEVELS ? room / 4 : MAX_LEVELS;
    struct guides guides = {.levels = levels > MIN_LEVELS ? (uint32_t)levels : MIN_LEVELS};

    puts(title);
    VEC_FOR_EACH(node, &tree->nodes) {
        printf("%6.2f%%  %6.2f%%  %*s  ", amount_percent(node->total, tree->sum),
               amount_percent(node->self, tree->sum), width, amount_text(node->total, unit).text);

        size_t indent = print_guides(&guides, node);
        size_t name_width = room > indent + MIN_NAME_WIDTH ? room - indent : MIN_NAME_WIDTH;
        AUTO_FREE char *name = column_cut(node->name, name_width, COLUMN_KEEP_START);

        puts(name);
    }
}

static void print_json(const struct call_tree *tree, const char *title)
{
    printf(",\n \"%s\": [", title);
    for (size_t i = 0; i < tree->nodes.len; i++) {
        const struct call_node *node = &tree->nodes.items[i];
        bool has_next = i + 1 < tree->nodes.len;
        uint32_t next_depth = has_next ? node[1].depth : 0;

        printf("\n  {\"symbol\": ");
        print_json_string(node->name);
        printf(", ");
        print_json_values(node->self, node->total, tree->sum);
        printf(", \"children\": [");
        for (uint32_t depth = next_depth; depth <= node->depth; depth++)
            printf("]}");
        if (has_next && next_depth <= node->depth)
            putchar(',');
    }
    printf("\n ]");
}

void report_print_tree(const struct profile *profile, const struct call_tree_request *request,
                       const char *unit, const struct table_options *options)
{
    const char *title = request->direction == CALL_TREE_CALLERS ? "callers" : "callees";
    AUTO_CALL_TREE struct call_tree tree = {0};
    size_t hidden = 0;

    call_tree_build(profile, request, &tree);
    if (options->max_rows && tree.nodes.len > options->max_rows)
        hidden = tree.nodes.len - options->max_rows;
    tree.nodes.len -= hidden;
    if (options->is_json) {
        print_json(&tree, title);
        return;
    }
    print_text(&tree, title, unit);
    print_hidden_count(hidden);
    if (tree.is_pruned)
        printf("(branches below %.3g%% are hidden: see --threshold)\n", request->min_percent);
}

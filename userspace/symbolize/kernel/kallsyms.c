#include "symbolize/kernel/kallsyms.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "base/u64_list.h"
#include "elf/symbol_table.h"
#include "symbolize/code/function_list.h"
#include "symbolize/kernel/kernel_extents.h"
#include "symbolize/named_frames.h"
#include "worker/wire.h"

#define READ_BYTES (64 * KIB)

/* The symbols that start after one address of the batch, up to and including the next. */
struct gap {
    uint64_t first_start; /* 0 where there are none */
    uint64_t last_start;
    char last_type;
    struct bytes last_text; /* its name, then its tag */
};

struct scan {
    struct u64_list addresses;
    struct kernel_extents extents;
    struct gap *gaps; /* one more than there are addresses */
    uint64_t text_start;
    uint64_t text_end; /* 0 until it is met */
    bool complete;
};

static void scan_release(struct scan *scan)
{
    for (size_t i = 0; scan->gaps && i <= scan->addresses.len; i++)
        VEC_FREE(&scan->gaps[i].last_text);
    free(scan->gaps);
    VEC_FREE(&scan->addresses);
    VEC_FREE(&scan->extents);
}

static struct kernel_symbol last_symbol(const struct gap *gap)
{
    const char *name = (const char *)gap->last_text.items;

    return (struct kernel_symbol){.start = gap->last_start,
                                  .type = gap->last_type,
                                  .name = name,
                                  .tag = name + strlen(name) + 1};
}

static bool is_code(const struct kernel_symbol *symbol)
{
    return strchr("tTwW", symbol->type);
}

/* The linker's marks, such as __sched_text_start, share the address of a real function. */
static bool is_function(const struct kernel_symbol *symbol)
{
    return is_code(symbol) && !strstr(symbol->name, "_text_start") &&
           !strstr(symbol->name, "_text_end") && strcmp(symbol->name, "_stext") != 0 &&
           strcmp(symbol->name, "_text") != 0;
}

static unsigned binding(const struct kernel_symbol *symbol)
{
    return symbol->type == 't' ? STB_LOCAL : STB_GLOBAL;
}

static bool is_later(const struct kernel_symbol *new, const struct gap *gap)
{
    if (new->start != gap->last_start)
        return new->start > gap->last_start;

    struct kernel_symbol old = last_symbol(gap);

    if (is_function(new) != is_function(&old))
        return is_function(new);
    return symbol_alias_compare(new->name, binding(new), old.name, binding(&old)) < 0;
}

static void add_symbol(void *context, const struct kernel_symbol *symbol)
{
    struct scan *scan = context;
    size_t index = u64_list_lower_bound(&scan->addresses, symbol->start);
    struct gap *gap = &scan->gaps[index];

    if (!symbol->tag[0] && !strcmp(symbol->name, "_stext")) {
        scan->text_start = symbol->start;
        scan->complete = !symbol->start;
    } else if (!symbol->tag[0] && !strcmp(symbol->name, "_etext")) {
        scan->text_end = symbol->start;
    }
    /* arm64's modules list the marks between code and data, $x and $d. */
    if (!symbol->start || symbol->name[0] == '$')
        return;
    if (!gap->first_start || symbol->start < gap->first_start)
        gap->first_start = symbol->start;
    if (is_later(symbol, gap)) {
        gap->last_start = symbol->start;
        gap->last_type = symbol->type;
        gap->last_text.len = 0;
        wire_put_string(&gap->last_text, symbol->name);
        wire_put_string(&gap->last_text, symbol->tag);
    }
    /* The kernel proper comes first and in order, and printing the rest is the cost to avoid. */
    if (index && index == scan->addresses.len && scan->text_start && !scan->text_end &&
        !symbol->tag[0] && scan->addresses.items[0] >= scan->text_start)
        scan->complete = true;
}

/* A line is "address type name", then "\t[tag]" for loaded code. */
static void visit_line(char *line, kernel_symbol_visitor *visit, void *context)
{
    char *rest;
    struct kernel_symbol symbol = {.start = strtoull(line, &rest, 16), .tag = "", .line = line};

    if (rest == line || rest[0] != ' ' || !rest[1] || rest[2] != ' ' || !rest[3])
        return;
    symbol.type = rest[1];
    rest += 3;
    symbol.name = strsep(&rest, "\t");
    if (rest && rest[0] == '[') {
        rest++;
        symbol.tag = strsep(&rest, "]");
    }
    visit(context, &symbol);
}

static struct error *read_lines(int fd, kernel_symbol_visitor *visit, void *context,
                                const bool *is_done)
{
    AUTO_FREE char *buffer = xcalloc(READ_BYTES, 1);
    size_t len = 0;

    while (!*is_done) {
        ssize_t got = read(fd, buffer + len, READ_BYTES - len);
        char *line = buffer;

        if (got <= 0)
            return got ? error_errno(errno, "cannot read") : NULL;
        len += (size_t)got;
        for (char *end; (end = memchr(line, '\n', len)); line = end + 1) {
            *end = '\0';
            len -= (size_t)(end + 1 - line);
            visit_line(line, visit, context);
        }
        if (len == READ_BYTES)
            return error_new("a line is longer than %zu bytes", READ_BYTES);
        memmove(buffer, line, len);
    }
    return NULL;
}

struct error *kallsyms_read(const char *path, kernel_symbol_visitor *visit, void *context,
                            const bool *is_done)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);

    return fd < 0 ? error_errno(errno, "cannot open") : read_lines(fd, visit, context, is_done);
}

/* Empty where it is not known. */
static struct kernel_extent extent_of(const struct scan *scan, const struct kernel_symbol *symbol)
{
    if (!symbol->tag[0] && symbol->start >= scan->text_start)
        return (struct kernel_extent){.end = scan->text_end ? scan->text_end : UINT64_MAX};
    VEC_FOR_EACH(extent, &scan->extents) {
        if (extent->start <= symbol->start && symbol->start < extent->end &&
            !strncmp(extent->tag, symbol->tag, sizeof(extent->tag)))
            return *extent;
    }
    return (struct kernel_extent){0};
}

static void put_symbols(const struct scan *scan, struct bytes *reply)
{
    for (size_t i = 0; i < scan->addresses.len; i++) {
        if (!scan->gaps[i].last_start)
            continue;

        struct kernel_symbol symbol = last_symbol(&scan->gaps[i]);
        struct kernel_extent extent = extent_of(scan, &symbol);
        size_t next = i + 1;

        while (next <= scan->addresses.len && !scan->gaps[next].first_start)
            next++;
        if (next <= scan->addresses.len)
            extent.end = MIN(extent.end, scan->gaps[next].first_start);
        if (!is_code(&symbol) || scan->addresses.items[i] >= extent.end || extent.end == UINT64_MAX)
            continue;
        wire_put_u64(reply, symbol.start);
        wire_put_u64(reply, extent.end);
        wire_put_u64(reply, extent.load_id);
        named_frames_put_symbol(reply, symbol.name, "");
    }
}

struct error *kallsyms_read_request(struct span input, struct kernel_extents *extents,
                                    struct u64_list *addresses)
{
    struct cursor cursor = cursor_over(input);

    for (uint32_t left = cursor_u32(&cursor); left > 0 && !cursor.failed; left--) {
        struct kernel_extent extent;

        cursor_read(&cursor, &extent, sizeof(extent));
        VEC_PUSH(extents, extent);
    }
    while (cursor_left(&cursor))
        VEC_PUSH(addresses, cursor_u64(&cursor));
    if (cursor.failed || !addresses->len)
        return error_new("the worker process got a malformed request");
    return NULL;
}

struct error *kallsyms_job(const int *fds, struct span input, struct bytes *reply)
{
    AUTO(scan_release) struct scan scan = {0};

    TRY(kallsyms_read_request(input, &scan.extents, &scan.addresses));
    scan.gaps = xcalloc(scan.addresses.len + 1, sizeof(*scan.gaps));
    TRY(read_lines(fds[0], add_symbol, &scan, &scan.complete));
    wire_put_u64(reply, scan.text_start);
    if (scan.text_start)
        put_symbols(&scan, reply);
    return NULL;
}

/* The prefixes mark the padding before a function. BPF programs take no kprobes. */
static void offer_function(void *writer, const struct kernel_symbol *symbol)
{
    if (is_function(symbol) && strcmp(symbol->tag, "bpf") != 0 &&
        !text_starts_with(symbol->name, "__pfx_") && !text_starts_with(symbol->name, "__cfi_"))
        function_writer_offer(writer, symbol->start, 0, symbol->name, "");
}

struct error *kallsyms_functions_job(const int *fds, struct span input, struct bytes *reply)
{
    AUTO(function_writer_close) struct function_writer writer = {0};

    TRY(function_writer_open(&writer, input, reply));
    TRY(read_lines(fds[0], offer_function, &writer, &writer.is_full));
    return pattern_check(writer.pattern);
}

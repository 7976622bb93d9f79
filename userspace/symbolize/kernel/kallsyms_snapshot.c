#include "symbolize/kernel/kallsyms_snapshot.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>
#include <zstd.h>

#include "base/file.h"
#include "symbolize/kernel/kallsyms.h"

#define BLOCK_BYTES (16 * KIB)
#define TAG_MAX_BYTES 64
#define LAST_SYMBOL_MAX_BYTES MIB /* of a module, where no later symbol bounds it */

struct open_block {
    struct kallsyms_snapshot *snapshot;
    struct bytes text;
    uint64_t first_address;
    uint64_t last_address;
    char tag[TAG_MAX_BYTES]; /* "" in the kernel proper */
};

void kallsyms_snapshot_free(struct kallsyms_snapshot *snapshot)
{
    VEC_FOR_EACH(block, &snapshot->blocks)
        VEC_FREE(&block->packed);
    VEC_FREE(&snapshot->blocks);
    VEC_FREE(&snapshot->text_bounds);
    VEC_FREE(&snapshot->load_ids);
}

static void append_line(struct bytes *text, const struct kernel_symbol *symbol)
{
    VEC_APPEND(text, symbol->line, strlen(symbol->line));
    if (*symbol->tag) {
        VEC_APPEND(text, "\t[", 2);
        VEC_APPEND(text, symbol->tag, strlen(symbol->tag));
        VEC_PUSH(text, ']');
    }
    VEC_PUSH(text, '\n');
}

static void add_symbol(struct open_block *open, const struct kernel_symbol *symbol)
{
    open->first_address = open->text.len ? MIN(open->first_address, symbol->start) : symbol->start;
    open->last_address = open->text.len ? MAX(open->last_address, symbol->start) : symbol->start;
    append_line(&open->text, symbol);
}

static void close_block(struct open_block *open, uint64_t reach)
{
    size_t bound = ZSTD_compressBound(open->text.len);
    AUTO_FREE uint8_t *packed = xreallocarray(NULL, bound, 1);
    size_t len = ZSTD_compress(packed, bound, open->text.items, open->text.len, 1);

    if (open->text.len && !ZSTD_isError(len)) {
        VEC_PUSH(&open->snapshot->blocks, {open->first_address,
                                           open->last_address + MIN(reach, ~open->last_address),
                                           open->text.len,
                                           {xmemdup(packed, len), len, len}});
    }
    open->text.len = 0;
}

/* The kernel proper comes in order, and is cut into blocks that each end with the next one's first
 * symbol. A module's symbols come in any order, so they stay together. */
static void take_symbol(void *context, const struct kernel_symbol *symbol)
{
    struct open_block *open = context;

    if (strncmp(symbol->tag, open->tag, sizeof(open->tag) - 1) != 0) {
        close_block(open, LAST_SYMBOL_MAX_BYTES);
        snprintf(open->tag, sizeof(open->tag), "%s", symbol->tag);
    } else if (!*open->tag && open->text.len >= BLOCK_BYTES &&
               symbol->start != open->last_address) {
        add_symbol(open, symbol);
        close_block(open, 0);
    }
    if (!*open->tag && (!strcmp(symbol->name, "_stext") || !strcmp(symbol->name, "_etext")))
        append_line(&open->snapshot->text_bounds, symbol);
    if (symbol->start)
        add_symbol(open, symbol);
}

static struct error *take(struct kallsyms_snapshot *snapshot, const char *path,
                          const struct kernel_extents *extents)
{
    struct kallsyms_snapshot fresh = {0};
    struct open_block open = {.snapshot = &fresh};
    struct error *error = kallsyms_read(path, take_symbol, &open, &(bool){false});

    close_block(&open, LAST_SYMBOL_MAX_BYTES);
    VEC_FREE(&open.text);
    kallsyms_snapshot_free(error ? &fresh : snapshot);
    TRY(error);
    *snapshot = fresh;
    VEC_FOR_EACH(extent, extents)
        VEC_PUSH(&snapshot->load_ids, extent->load_id);
    u64_list_sort_unique(&snapshot->load_ids);
    return NULL;
}

static bool has_any_within(const struct u64_list *sorted, uint64_t first, uint64_t last)
{
    size_t index = u64_list_lower_bound(sorted, first);

    return index < sorted->len && sorted->items[index] <= last;
}

static bool is_outdated(const struct kallsyms_snapshot *snapshot,
                        const struct kernel_extents *extents, const struct u64_list *addresses)
{
    VEC_FOR_EACH(extent, extents) {
        if (has_any_within(addresses, extent->start, extent->end - 1) &&
            !has_any_within(&snapshot->load_ids, extent->load_id, extent->load_id))
            return true;
    }
    return !snapshot->text_bounds.len;
}

static struct error *write_excerpt(const struct kallsyms_snapshot *snapshot,
                                   const struct u64_list *addresses, int fd)
{
    TRY(fd_write_all(fd, snapshot->text_bounds.items, snapshot->text_bounds.len));
    VEC_FOR_EACH(block, &snapshot->blocks) {
        if (!has_any_within(addresses, block->first_address, block->last_address))
            continue;

        AUTO_FREE uint8_t *text = xreallocarray(NULL, block->text_len, 1);

        if (ZSTD_decompress(text, block->text_len, block->packed.items, block->packed.len) !=
            block->text_len)
            return error_new("cannot inflate our copy of it");
        TRY(fd_write_all(fd, text, block->text_len));
    }
    return lseek(fd, 0, SEEK_SET) ? error_errno(errno, "cannot seek") : NULL;
}

struct error *kallsyms_snapshot_look_up(struct kallsyms_snapshot *snapshot, const char *path,
                                        struct span input, struct bytes *reply)
{
    AUTO_VEC struct kernel_extents extents = {0};
    AUTO_VEC struct u64_list addresses = {0};
    AUTO_FD int excerpt = memfd_create("kallsyms", MFD_CLOEXEC);

    if (excerpt < 0)
        return error_errno(errno, "cannot make a file in memory");
    TRY(kallsyms_read_request(input, &extents, &addresses));
    if (is_outdated(snapshot, &extents, &addresses))
        TRY(take(snapshot, path, &extents));
    TRY(write_excerpt(snapshot, &addresses, excerpt));
    return kallsyms_job(&excerpt, input, reply);
}

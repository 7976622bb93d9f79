#include "session/frames/namer.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/u64_map.h"

/* An old program that has ended is likely to run again, so its frames wait for a larger batch. */
#define ORPHAN_PATIENCE_NS (5 * NS_PER_SECOND)

/* Locations that still need names from one file. */
struct unnamed {
    struct object_file *file; /* held; NULL for the kernel */
    VEC(uint32_t) locations;
    uint64_t orphaned_ns;
};

struct namer {
    struct symbolizer *symbolizer;
    struct profile *profile;
    void (*on_named)(void *context);
    void *context;
    struct u64_map unnamed_by_file;
    struct unnamed unnamed_in_kernel;
    size_t awaited_answers;
    uint64_t now_ns;
};

struct namer *namer_new(struct symbolizer *symbolizer, struct profile *profile,
                        void (*on_named)(void *context), void *context)
{
    struct namer *namer = xcalloc(1, sizeof(*namer));

    *namer = (struct namer){
        .symbolizer = symbolizer, .profile = profile, .on_named = on_named, .context = context};
    return namer;
}

static void free_unnamed(struct unnamed *unnamed)
{
    object_file_release(unnamed->file);
    VEC_FREE(&unnamed->locations);
    free(unnamed);
}

void namer_free(struct namer *namer)
{
    U64_MAP_FOR_EACH(slot, &namer->unnamed_by_file)
        free_unnamed(slot->value);
    u64_map_free(&namer->unnamed_by_file);
    VEC_FREE(&namer->unnamed_in_kernel.locations);
    free(namer);
}

/* `file` is NULL for the kernel. */
static struct symbol_source source_of(const struct object_file *file)
{
    return (struct symbol_source){
        .kind = file ? SYMBOL_SOURCE_ELF : SYMBOL_SOURCE_KERNEL,
        .file_id = file ? file->id : 0,
        .fd = file ? object_file_contents(file) : -1,
        .stamp = file ? object_file_stamp(file) : (struct file_stamp){0},
        .path = file ? file->path : KERNEL_MAPPING_NAME,
        .has_root = file && file->root_fd >= 0,
        .root_fd = file ? file->root_fd : -1,
    };
}

static struct unnamed *unnamed_in(struct namer *namer, struct object_file *file)
{
    struct unnamed *unnamed = u64_map_get(&namer->unnamed_by_file, file->id);

    if (!unnamed) {
        struct symbol_source source = source_of(file);

        symbolizer_prefetch(namer->symbolizer, &source);
        unnamed = xcalloc(1, sizeof(*unnamed));
        unnamed->file = object_file_retain(file);
        u64_map_put(&namer->unnamed_by_file, file->id, unnamed);
    }
    return unnamed;
}

void namer_add(struct namer *namer, struct object_file *file, uint32_t location)
{
    struct unnamed *unnamed = file ? unnamed_in(namer, file) : &namer->unnamed_in_kernel;

    VEC_PUSH(&unnamed->locations, location);
}

void namer_name_kernel_code(struct namer *namer, const struct code_region *region)
{
    struct unnamed *kernel = &namer->unnamed_in_kernel;
    size_t kept = 0;

    VEC_FOR_EACH(location, &kernel->locations) {
        uint64_t address = namer->profile->locations.items[*location].address;

        if (region->start <= address && address < region->end)
            profile_set_name(namer->profile, *location, region->name);
        else
            kernel->locations.items[kept++] = *location;
    }
    kernel->locations.len = kept;
}

static void on_answer(void *context)
{
    struct namer *namer = context;

    if (!--namer->awaited_answers)
        namer->on_named(namer->context);
}

static void ask_for_names(struct namer *namer, const struct unnamed *unnamed)
{
    struct symbol_source source = source_of(unnamed->file);

    namer->awaited_answers++;
    symbolizer_name(namer->symbolizer, &source, namer->profile, unnamed->locations.items,
                    unnamed->locations.len, on_answer, namer);
}

static bool name_file(void *value, void *context)
{
    ask_for_names(context, value);
    free_unnamed(value);
    return false;
}

static bool name_file_if_orphan(void *value, void *context)
{
    struct unnamed *unnamed = value;
    struct namer *namer = context;

    if (unnamed->file->users > 1) {
        unnamed->orphaned_ns = 0;
        return true;
    }
    if (!unnamed->orphaned_ns)
        unnamed->orphaned_ns = namer->now_ns;
    if (!unnamed->file->is_young && unnamed->file->is_on_our_root &&
        namer->now_ns - unnamed->orphaned_ns < ORPHAN_PATIENCE_NS)
        return true;
    return name_file(unnamed, namer);
}

void namer_release_orphans(struct namer *namer, uint64_t now_ns)
{
    namer->now_ns = now_ns;
    u64_map_retain(&namer->unnamed_by_file, name_file_if_orphan, namer);
}

void namer_ask_for_all(struct namer *namer)
{
    u64_map_retain(&namer->unnamed_by_file, name_file, namer);
    if (namer->unnamed_in_kernel.locations.len)
        ask_for_names(namer, &namer->unnamed_in_kernel);
}

bool namer_is_waiting(const struct namer *namer)
{
    return namer->awaited_answers > 0;
}

#include "session/heap/heap_ledger.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "profile/levels.h"
#include "profile/merge.h"
#include "report/amount.h"
#include "session/heap/allocator_frames.h"

/* Beyond this, the stacks of new sites are not kept from one cut to the next. */
#define KEPT_MAX_BYTES (64 * MIB)

#define NOTABLE_PEAK_BYTES MIB
#define CROWDED_SITES ((size_t)256 * 1024)

/* The order of a heap profile's sample types. Numbers of objects are in fixed point until the end.
 */
enum {
    ALLOC_OBJECTS,
    ALLOC_SPACE,
    INUSE_OBJECTS,
    INUSE_SPACE,
    HEAP_VALUES
};

struct peak {
    struct heap_reading glance;
    uint64_t bytes;
    uint64_t elapsed_ns;
};

struct cut {
    struct builder *builder;
    struct profile *named; /* once the builder has given it */
    struct heap_reading reading;
    struct peak peak;
};

struct heap_ledger {
    struct symbolizer *symbolizer;
    void (*on_named)(void *context);
    void *context;
    struct builder *builder;
    size_t thinned_sites; /* that the builder had left after it was last thinned */
    struct peak peak;
    VEC(struct cut) cuts;

    /* Each sample of the sum is a stack with its labels. It has values only while a cut is filled
     * in. `by_site` gives a sample's index, plus one. */
    struct profile_merger *stacks;
    struct u64_map by_site;

    uint64_t lost_bytes;
    struct heap_peak last_peak;
};

static const struct measures allocations = {
    .items = {{"objects", "count", 1 << SOURCE_HEAP, true},
              {"space", "bytes", 1 << SOURCE_HEAP, true}},
    .first_is_objects = true,
    .len = 2,
};

static struct profile_merger *new_stacks(void)
{
    struct profile_merger *stacks = profile_merger_new(NULL);

    for (size_t i = 0; i < HEAP_VALUES; i++)
        profile_add_sample_type(profile_merger_sum(stacks), "", "");
    return stacks;
}

static void open_builder(struct heap_ledger *ledger)
{
    ledger->thinned_sites = 0;
    ledger->builder =
        builder_new(ledger->symbolizer, &allocations, ledger->on_named, ledger->context);
}

struct heap_ledger *heap_ledger_new(struct symbolizer *symbolizer, void (*on_named)(void *context),
                                    void *context)
{
    struct heap_ledger *ledger = xcalloc(1, sizeof(*ledger));

    *ledger = (struct heap_ledger){symbolizer, on_named, context, .stacks = new_stacks()};
    open_builder(ledger);
    return ledger;
}

static void free_cut(struct cut *cut)
{
    builder_free(cut->builder);
    profile_free(cut->named);
    heap_reading_free(&cut->reading);
    heap_reading_free(&cut->peak.glance);
}

void heap_ledger_free(struct heap_ledger *ledger)
{
    if (!ledger)
        return;
    VEC_FOR_EACH(cut, &ledger->cuts)
        free_cut(cut);
    VEC_FREE(&ledger->cuts);
    builder_free(ledger->builder);
    heap_reading_free(&ledger->peak.glance);
    profile_free((struct profile *)ledger->last_peak.holders);
    profile_merger_free(ledger->stacks);
    u64_map_free(&ledger->by_site);
    free(ledger);
}

struct builder *heap_ledger_builder(const struct heap_ledger *ledger)
{
    return ledger->builder;
}

void heap_ledger_thin(struct heap_ledger *ledger, struct capture *capture)
{
    const struct u64_map *sites = builder_heap_sites(ledger->builder);
    struct heap_reading glance = {.is_glance = true};
    AUTO_VEC VEC(uint64_t) known = {0};

    if (sites->len < ledger->thinned_sites + CROWDED_SITES)
        return;
    /* The glance brings in more samples, whose blocks may not be in the table yet. */
    U64_MAP_FOR_EACH(slot, sites)
        VEC_PUSH(&known, slot->key);
    capture_read_heap(capture, &glance);
    VEC_FOR_EACH(site, &known) {
        if (!u64_map_get(&glance.by_site, *site) &&
            !u64_map_get(&ledger->peak.glance.by_site, *site))
            builder_forget_heap_site(ledger->builder, *site);
    }
    heap_reading_free(&glance);
    ledger->thinned_sites = sites->len;
}

static uint64_t bytes_of(const struct heap_reading *reading)
{
    uint64_t bytes = 0;

    VEC_FOR_EACH(holding, &reading->holdings)
        bytes += holding->bytes;
    return bytes;
}

void heap_ledger_seek_peak(struct heap_ledger *ledger, struct capture *capture, uint64_t elapsed_ns)
{
    struct heap_reading glance = {.is_glance = true};

    capture_read_heap(capture, &glance);
    if (bytes_of(&glance) <= ledger->peak.bytes) {
        heap_reading_free(&glance);
        return;
    }
    heap_reading_free(&ledger->peak.glance);
    ledger->peak = (struct peak){glance, bytes_of(&glance), elapsed_ns};
}

void heap_ledger_cut(struct heap_ledger *ledger, struct heap_reading *reading)
{
    VEC_PUSH(&ledger->cuts,
             {.builder = ledger->builder, .reading = *reading, .peak = ledger->peak});
    ledger->peak = (struct peak){0};
    *reading = (struct heap_reading){0};
    builder_finish(ledger->builder);
    open_builder(ledger);
}

bool heap_ledger_is_ready(struct heap_ledger *ledger)
{
    struct cut *cut = ledger->cuts.items;

    if (!cut->named)
        cut->named = builder_take_profile(cut->builder);
    return cut->named;
}

static void *as_value(uint32_t index)
{
    return (void *)((uintptr_t)index + 1);
}

static uint32_t as_index(const void *value)
{
    return (uint32_t)((uintptr_t)value - 1);
}

static void take_allocations(struct heap_ledger *ledger, const struct cut *cut)
{
    struct profile *named = cut->named;

    VEC_FOR_EACH(location, &named->locations)
        allocator_frames_drop_inlined(named, location);

    struct profile *stacks = profile_merger_sum(ledger->stacks);
    struct profile_import *import = profile_import_begin(ledger->stacks, named);
    AUTO_FREE uint32_t *places = xcalloc(profile_sample_count(named) + 1, sizeof(*places));

    for (uint32_t i = 0; i < profile_sample_count(named); i++) {
        size_t hidden =
            allocator_frames_count(named, profile_stack(named, profile_sample(named, i).stack));
        int64_t values[HEAP_VALUES] = {profile_values(named, i)[0], profile_values(named, i)[1]};

        places[i] = profile_add_sample(stacks, profile_import_sample(import, i, hidden), values);
        profile_add_taken(stacks, places[i], profile_taken(named, i));
    }
    profile_import_end(import);
    U64_MAP_FOR_EACH(slot, builder_heap_sites(cut->builder))
        u64_map_put(&ledger->by_site, slot->key, as_value(places[as_index(slot->value)]));
}

/* For a holding whose allocations never reached the ledger, or found it full. */
static struct profile_sample lost_sample(struct profile *stacks, const struct heap_holding *holding,
                                         uint32_t lost_location)
{
    char comm[COMM_BYTES + 1] = {0};

    memcpy(comm, holding->comm, COMM_BYTES);

    struct profile_label labels[2] = {0};

    labels[0].key = profile_add_string(stacks, "pid");
    labels[0].number = holding->pid;
    labels[1].key = profile_add_string(stacks, "comm");
    labels[1].text = profile_add_string(stacks, *comm ? comm : FRAME_NAME_UNKNOWN);
    return (struct profile_sample){profile_add_stack(stacks, &lost_location, 1),
                                   profile_add_labels(stacks, labels, holding->pid ? 2 : 0)};
}

static void take_holdings(struct heap_ledger *ledger, const struct heap_reading *reading)
{
    struct profile *stacks = profile_merger_sum(ledger->stacks);

    ledger->lost_bytes = 0;
    VEC_FOR_EACH(holding, &reading->holdings) {
        const void *known = u64_map_get(&ledger->by_site, holding->site);
        int64_t values[HEAP_VALUES] = {0, (int64_t)holding->grown_bytes, (int64_t)holding->objects,
                                       (int64_t)holding->bytes};

        if (known) {
            profile_add_sample(stacks, profile_sample(stacks, as_index(known)), values);
        } else if (!holding->may_be_refused) {
            uint32_t lost = profile_merger_marker(ledger->stacks, FRAME_NAME_LOST);

            profile_add_sample(stacks, lost_sample(stacks, holding, lost), values);
            ledger->lost_bytes += holding->bytes;
        }
    }
}

/* Each number passes what it leaves over to the next, so that many small ones add up right. */
static int64_t whole_objects(int64_t objects, uint64_t *carry)
{
    uint64_t sum = (uint64_t)objects + *carry;

    *carry = sum % HEAP_ONE_OBJECT;
    return (int64_t)(sum / HEAP_ONE_OBJECT);
}

static void copy_values(const struct profile *stacks, struct profile_merger *merger)
{
    struct profile *out = profile_merger_sum(merger);
    struct profile_import *import = profile_import_begin(merger, stacks);
    uint64_t carries[2] = {HEAP_ONE_OBJECT / 2, HEAP_ONE_OBJECT / 2};
    int64_t all_values[MAX_MEASURES] = {0};
    int64_t *values = all_values + out->sample_types.len - HEAP_VALUES;

    for (uint32_t i = 0; i < profile_sample_count(stacks); i++) {
        memcpy(values, profile_values(stacks, i), HEAP_VALUES * sizeof(*values));
        if (!values[ALLOC_OBJECTS] && !values[ALLOC_SPACE] && !values[INUSE_OBJECTS] &&
            !values[INUSE_SPACE])
            continue;
        if (allocator_frames_are_gos(stacks,
                                     profile_stack(stacks, profile_sample(stacks, i).stack)))
            continue;
        values[ALLOC_OBJECTS] = whole_objects(values[ALLOC_OBJECTS], &carries[0]);
        values[INUSE_OBJECTS] = whole_objects(values[INUSE_OBJECTS], &carries[1]);

        uint32_t index = profile_add_sample(out, profile_import_sample(import, i, 0), all_values);

        if (out->sample_types.len == HEAP_VALUES)
            profile_add_taken(out, index, profile_taken(stacks, i));
    }
    profile_import_end(import);
}

static void note_untracked(struct profile *profile, const struct heap_reading *reading)
{
    if (!reading->untracked_blocks)
        return;

    AUTO_FREE char *text = xasprintf(
        "inuse_objects and inuse_space may be too low: %" PRIu64 " sampled blocks (%s) found the "
        "table of live blocks full, or were mappings while the ring buffer was",
        reading->untracked_blocks, amount_text((int64_t)reading->untracked_bytes, "bytes").text);

    VEC_PUSH(&profile->comments, profile_add_string(profile, text));
}

struct renewal {
    struct profile_merger *stacks;
    struct profile_import *import;
    const struct u64_map *old_sites;
    struct u64_map sites;
};

static void keep_site(struct renewal *renewal, uint64_t site)
{
    struct profile *stacks = profile_merger_sum(renewal->stacks);
    const void *known = u64_map_get(renewal->old_sites, site);

    if (!known || u64_map_get(&renewal->sites, site) ||
        profile_memory_bytes(stacks) > KEPT_MAX_BYTES)
        return;

    struct profile_sample sample = profile_import_sample(renewal->import, as_index(known), 0);

    u64_map_put(&renewal->sites, site,
                as_value(profile_add_sample(stacks, sample, (int64_t[HEAP_VALUES]){0})));
}

/* Keeps the sites that hold something. Those that the cut has brought stay too, for a block may
 * have entered the table just after the reading. Any other comes again if it allocates again. */
static void drop_unused(struct heap_ledger *ledger, const struct cut *cut)
{
    struct renewal renewal = {.stacks = new_stacks(), .old_sites = &ledger->by_site};

    renewal.import = profile_import_begin(renewal.stacks, profile_merger_sum(ledger->stacks));
    VEC_FOR_EACH(holding, &cut->reading.holdings)
        keep_site(&renewal, holding->site);
    U64_MAP_FOR_EACH(slot, builder_heap_sites(cut->builder))
        keep_site(&renewal, slot->key);
    profile_import_end(renewal.import);
    profile_merger_free(ledger->stacks);
    u64_map_free(&ledger->by_site);
    ledger->stacks = renewal.stacks;
    ledger->by_site = renewal.sites;
}

/* pprof shows the main program's name, and takes it from the first mapping. */
static void find_main_mapping(struct profile *profile, const struct profile *named)
{
    const char *path = profile_string(named, named->mappings.items[named->main_mapping].path);

    for (uint32_t i = 1; *path && !profile->main_mapping && i < profile->mappings.len; i++) {
        if (!strcmp(profile_string(profile, profile->mappings.items[i].path), path))
            profile->main_mapping = i;
    }
}

static struct profile *holders_at(const struct heap_ledger *ledger, const struct peak *peak)
{
    struct profile_merger *merger = profile_merger_new(NULL);
    struct profile *out = profile_merger_sum(merger);
    struct profile_import *import =
        profile_import_begin(merger, profile_merger_sum(ledger->stacks));

    profile_add_sample_type(out, TYPE_INUSE_SPACE, "bytes");
    VEC_FOR_EACH(holding, &peak->glance.holdings) {
        const void *known = u64_map_get(&ledger->by_site, holding->site);
        int64_t bytes = (int64_t)holding->bytes;

        if (known)
            profile_add_sample(out, profile_import_sample(import, as_index(known), 0), &bytes);
        else if (!holding->may_be_refused)
            profile_add_sample(
                out, lost_sample(out, holding, profile_merger_marker(merger, FRAME_NAME_LOST)),
                &bytes);
    }
    profile_import_end(import);
    out = profile_merger_take(merger);
    profile_merger_free(merger);
    return out;
}

/* Python, C++ and Rust free nearly everything as they exit, also what had grown without bound. */
static void note_peak(struct heap_ledger *ledger, const struct cut *cut, uint64_t duration_ns)
{
    const struct peak *peak = &cut->peak;
    uint64_t last_bytes = bytes_of(&cut->reading);

    profile_free((struct profile *)ledger->last_peak.holders);
    ledger->last_peak = peak->bytes > last_bytes
                            ? (struct heap_peak){peak->bytes, peak->elapsed_ns, NULL}
                            : (struct heap_peak){last_bytes, duration_ns, NULL};
    if (peak->bytes > MAX(2 * last_bytes, last_bytes + NOTABLE_PEAK_BYTES))
        ledger->last_peak.holders = holders_at(ledger, peak);
}

struct heap_peak heap_ledger_peak(const struct heap_ledger *ledger)
{
    return ledger->last_peak;
}

struct profile *heap_ledger_fill(struct heap_ledger *ledger, struct profile *profile)
{
    struct cut *cut = ledger->cuts.items;

    take_allocations(ledger, cut);
    take_holdings(ledger, &cut->reading);
    note_peak(ledger, cut, (uint64_t)profile->duration_ns);
    if (profile_sample_count(profile_merger_sum(ledger->stacks))) {
        struct profile_merger *merger = profile_merger_new(NULL);

        /* Only a filter or a second profile can fail. */
        error_free(profile_merger_add(merger, profile));
        copy_values(profile_merger_sum(ledger->stacks), merger);
        profile_free(profile);
        profile = profile_merger_take(merger);
        profile_merger_free(merger);
        find_main_mapping(profile, cut->named);
        drop_unused(ledger, cut);
    }
    note_untracked(profile, &cut->reading);
    free_cut(cut);
    memmove(cut, cut + 1, --ledger->cuts.len * sizeof(*cut));
    return profile;
}

uint64_t heap_ledger_lost_bytes(const struct heap_ledger *ledger)
{
    return ledger->lost_bytes;
}

#include "symbolize/dwarf/source.h"

#include <dwarf.h>
#include <stdlib.h>

#include "symbolize/dwarf/debug_file.h"
#include "symbolize/dwarf/inlined.h"
#include "symbolize/dwarf/scopes.h"
#include "symbolize/dwarf/split.h"
#include "symbolize/dwarf/units.h"

#define SHED_STEP_BYTES MIB

struct pass {
    struct source_batch *batch;
    const struct unit_index *index;
    struct debug_image image;
    struct section_reader lines;
    bool lacked_entry;
    bool is_damaged;
};

static void pass_release(struct pass *pass)
{
    debug_image_close(&pass->image);
    section_reader_close(&pass->lines);
}

bool source_is_described(const struct elf_file *file)
{
    return debug_section_find(file, "info", "");
}

bool source_is_quick_to_open(const struct elf_file *file)
{
    AUTO_SECTION_READER struct section_reader info =
        section_reader_open(file, debug_section_find(file, "info", ""));

    return info.size_bytes && !info.method;
}

static bool claim_addresses(struct source_batch *batch, Dwarf_Die *root, uint64_t unit)
{
    Dwarf_Addr base, start, end;
    bool claimed = false;

    for (ptrdiff_t at = 0; (at = dwarf_ranges(root, at, &base, &start, &end)) > 0;) {
        if (debug_is_discarded(start))
            continue;
        SOURCE_BATCH_FOR_RANGE(place, batch, start, end)
        {
            place->unit = place->unit ?: unit;
            claimed |= place->unit == unit;
        }
    }
    return claimed;
}

static void resolve_unit(struct pass *pass, Dwarf_Die *root, uint64_t unit)
{
    AUTO_LINE_TABLE struct line_table lines = {0};
    AUTO_DEBUG_IMAGE struct debug_image split = {0};
    struct scope_search search = {.batch = pass->batch, .lines = &lines, .unit = unit};
    Dwarf_Die split_root;

    pass->is_damaged |= !line_table_read(&pass->lines, &pass->image, root, &lines);
    line_table_run(&lines, unit, pass->batch);
    if (split_unit_is_skeleton(root) && split_unit_open(&pass->image, root, &split, &split_root)) {
        dwarf_lowpc(root, &search.split_base);
        root = &split_root;
    }
    search.info = (root == &split_root ? &split : &pass->image)->sections[DEBUG_INFO];
    scope_search_run(&search, root);
    pass->lacked_entry |= search.lacked_entry;
    pass->is_damaged |= search.is_damaged;
}

static void resolve_units(struct pass *pass)
{
    const struct u64_list *wanted = &pass->index->wanted;
    Dwarf_Off offset = 0, next, shed_at = 0;
    size_t header_bytes, found = 0;

    for (; !dwarf_next_unit(pass->image.dwarf, offset, &next, &header_bytes, NULL, NULL, NULL, NULL,
                            NULL, NULL);
         offset = next) {
        bool is_wanted = found < wanted->len && wanted->items[found] == offset;
        Dwarf_Die root;

        if (next <= offset || (pass->index->is_complete && found == wanted->len))
            break;
        found += is_wanted;
        if (offset - shed_at > SHED_STEP_BYTES) {
            debug_image_shed(&pass->image);
            shed_at = offset;
        }
        if (!dwarf_offdie(pass->image.dwarf, offset + header_bytes, &root))
            pass->is_damaged |= is_wanted;
        else if (is_wanted || (unit_index_needs(pass->index, offset) &&
                               claim_addresses(pass->batch, &root, offset + 1)))
            resolve_unit(pass, &root, offset + 1);
    }
    pass->is_damaged |= found < wanted->len;
}

static struct error *run_pass(struct pass *pass, const struct elf_file *file, Dwarf *shared)
{
    pass->lines = section_reader_open(file, debug_section_find(file, "line", ""));
    TRY(debug_image_load(&pass->image, file, ""));
    TRY(debug_image_begin(&pass->image));
    if (shared)
        dwarf_setalt(pass->image.dwarf, shared);
    resolve_units(pass);
    return pass->is_damaged ? error_new("a unit is damaged") : NULL;
}

static struct error *load_shared(const struct elf_file *file, struct debug_image *image)
{
    AUTO_DEBUG_FILE struct elf_file shared = {0};

    if (!debug_file_open_shared(file, &shared))
        return debug_file_has_shared(file)
                   ? error_new("the file that dwz has moved a part of it to is missing")
                   : NULL;
    TRY(debug_image_load(image, &shared, ""));
    return debug_image_begin(image);
}

static struct error *resolve(struct source_batch *batch, const struct elf_file *file, Dwarf *shared)
{
    AUTO_UNIT_INDEX struct unit_index index = {0};
    AUTO(pass_release) struct pass pass = {.batch = batch, .index = &index};

    unit_index_read(file, batch, &index);

    bool is_partial = unit_index_inflate(&index, file, &pass.image);

    TRY(run_pass(&pass, file, shared));
    if (!is_partial || !pass.lacked_entry)
        return NULL;

    /* After LTO or dwz, units refer to each other. */
    pass_release(&pass);
    for (size_t i = 0; i < batch->addresses->len; i++)
        batch->places[i].scope = 0;
    batch->scopes.len = 1;
    return run_pass(&pass, file, shared);
}

struct error *source_batch_resolve(struct source_batch *batch, const struct elf_file *file)
{
    AUTO_DEBUG_IMAGE struct debug_image shared = {0};

    batch->places = xcalloc(batch->addresses->len, sizeof(*batch->places));
    VEC_PUSH(&batch->scopes, (struct source_scope){0});
    if (!batch->addresses->len || !source_is_described(file))
        return NULL;

    AUTO_ERROR struct error *unshared = load_shared(file, &shared);

    TRY_CONTEXT(resolve(batch, file, shared.dwarf) ?: TAKE(unshared), "incomplete DWARF");
    return NULL;
}

void source_batch_free(struct source_batch *batch)
{
    free(batch->places);
    VEC_FREE(&batch->scopes);
    intern_free(&batch->strings);
}

bool source_has_inlined(const struct elf_file *file, const char *word,
                        bool (*accepts)(const char *name, const char *word))
{
    AUTO_DEBUG_IMAGE struct debug_image shared = {0};
    AUTO_DEBUG_IMAGE struct debug_image image = {0};

    if (!source_is_described(file))
        return false;
    error_free(load_shared(file, &shared));

    AUTO_ERROR struct error *unread =
        debug_image_load(&image, file, "") ?: debug_image_begin(&image);

    if (unread)
        return false;
    if (shared.dwarf)
        dwarf_setalt(image.dwarf, shared.dwarf);
    return inlined_search(image.dwarf, word, accepts);
}

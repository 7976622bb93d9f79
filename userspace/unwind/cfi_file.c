#include "unwind/cfi_file.h"

#include <sys/param.h>

#include "arch/arch.h"
#include "elf/compressed_section.h"
#include "elf/go_module.h"
#include "unwind/cfi_paint.h"
#include "unwind/go_paint.h"
#include "unwind/machine.h"
#include "unwind/trace/sweep.h"

/* Start-up code leaves shorter ones in every file. */
#define DEBUG_FILE_MIN_GAP_BYTES 256

#define MAX_SEGMENTS_IN_CHUNK 16

static bool is_ours(const struct elf_file *elf)
{
    return elf->is_64_bit && elf->machine == ARCH_ELF_MACHINE;
}

static struct cfi_bytes bytes_of_segment(const struct elf_file *elf, const GElf_Phdr *segment)
{
    return (struct cfi_bytes){elf, segment->p_offset, NULL, segment->p_filesz, segment->p_vaddr};
}

static struct cfi_bytes bytes_of_section(const struct elf_file *elf, const GElf_Shdr *section)
{
    return (struct cfi_bytes){elf, section->sh_offset, NULL, section->sh_size, section->sh_addr};
}

static bool lies_in_file(const struct cfi_bytes *bytes)
{
    return elf_file_holds(bytes->file, (struct elf_range){bytes->file_offset, bytes->size_bytes});
}

/* The index says where .eh_frame begins but not where it ends, so the bound is its segment. */
static bool find_through_index(const struct elf_file *elf, struct cfi_section *out)
{
    uint64_t target = cfi_index_target(&out->index);

    VEC_FOR_EACH(segment, &elf->segments) {
        if (target && segment->p_type == PT_LOAD && target - segment->p_vaddr < segment->p_filesz) {
            out->entries = bytes_of_segment(elf, segment);
            out->first_entry = target - segment->p_vaddr;
            return true;
        }
    }
    return false;
}

static void add_eh_frame(struct cfi_file *file)
{
    const struct elf_file *elf = file->elf;
    struct cfi_section found = {0};

    VEC_FOR_EACH(segment, &elf->segments) {
        if (segment->p_type == PT_GNU_EH_FRAME)
            found.index = bytes_of_segment(elf, segment);
    }

    bool has_index = found.index.size_bytes;
    const GElf_Shdr *section = elf_file_find_section(elf, ".eh_frame");

    if (!has_index || !lies_in_file(&found.index) || !find_through_index(elf, &found)) {
        if (!section && !has_index)
            return;
        found = (struct cfi_section){.is_unreadable = !section};
        if (section)
            found.entries = bytes_of_section(elf, section);
    }
    /* A scan follows only where the index has failed, so it does not start where that says. */
    if (section && section->sh_addr - found.entries.address < found.entries.size_bytes)
        found.first_entry = section->sh_addr - found.entries.address;
    file->sections[file->section_count++] = found;
}

static void add_debug_frame(struct cfi_file *file, const struct elf_file *elf)
{
    const GElf_Shdr *section = elf_file_find_section(elf, ".debug_frame");

    if (!section)
        return;
    file->has_debug_frame = true;

    struct cfi_section found = {bytes_of_section(elf, section), .is_debug_frame = true};

    if (section->sh_flags & SHF_COMPRESSED) {
        AUTO_ERROR struct error *failure =
            compressed_section_read(elf, section, DEBUG_FRAME_MAX_INFLATED_BYTES, &file->inflated);

        found.is_unreadable = failure;
        found.entries =
            (struct cfi_bytes){.data = file->inflated.items, .size_bytes = file->inflated.len};
    }
    file->sections[file->section_count++] = found;
}

void cfi_file_open(const struct elf_file *elf, struct cfi_file *file)
{
    *file = (struct cfi_file){.elf = elf};
    if (!is_ours(elf))
        return;
    add_eh_frame(file);
    /* Go's .debug_frame does not describe its runtime's stack switches. */
    file->is_go = go_module_is_present(elf);
    if (!file->is_go)
        add_debug_frame(file, elf);
}

void cfi_file_close(struct cfi_file *file)
{
    VEC_FREE(&file->inflated);
    go_table_close(&file->go);
}

static bool has_long_gap(const struct machine_code *region)
{
    for (size_t from = 0, to; region_next_gap(region, &from, &to); from = to) {
        if (to - from >= DEBUG_FILE_MIN_GAP_BYTES)
            return true;
    }
    return false;
}

/* Returns whether the file has one more section now. */
static bool add_debug_file(struct cfi_file *file, const struct machine_code *region)
{
    if (!file->find_debug_file || file->has_debug_frame || file->is_go || !has_long_gap(region))
        return false;

    const struct elf_file *debug_file = TAKE(file->find_debug_file)(file->context);

    if (debug_file)
        add_debug_frame(file, debug_file);
    return file->has_debug_frame;
}

static void paint_region(struct cfi_file *file, const struct machine_code *region)
{
    AUTO_VEC struct u64_list entries = {0};
    bool is_whole = true;

    if (file->go)
        go_paint(region, file->go);
    for (size_t i = 0; i < file->section_count; i++)
        is_whole &= cfi_paint(region, &file->sections[i], &entries);
    machine_synthesize_rules(region);
    if (add_debug_file(file, region))
        is_whole &= cfi_paint(region, &file->sections[file->section_count - 1], &entries);
    sweep_gaps(region, &entries);
    if (!is_whole)
        region_fill(region, 0, region->code.len, (struct unwind_rule){.kind = RULE_CORRUPT});
}

/* Only code that is traced needs what comes long before it. */
static uint64_t lead_bytes(const struct cfi_file *file, uint64_t address)
{
    struct u64_list addresses = {&address, .len = 1};
    uint64_t start = 0;

    if (!file->go)
        cfi_file_function_starts(file, &addresses, &start);
    return file->go || start ? CANVAS_MARGIN_BYTES : CANVAS_LEAD_BYTES;
}

/* Returns false where the segment has no code on the canvas of the chunk at `chunk_offset`. */
static bool paint_segment(struct cfi_file *file, const GElf_Phdr *segment, uint64_t chunk_offset,
                          struct machine_code region)
{
    uint64_t to = MIN(segment->p_offset + segment->p_filesz,
                      chunk_offset + CHUNK_BYTES + CANVAS_MARGIN_BYTES);

    if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X) ||
        MAX(segment->p_offset, chunk_offset) >= to)
        return false;

    uint64_t lead = lead_bytes(file, chunk_offset - segment->p_offset + segment->p_vaddr);
    uint64_t from = MAX(segment->p_offset, chunk_offset - MIN(chunk_offset, lead));

    AUTO_FREE uint8_t *code = xreallocarray(NULL, to - from, 1);

    region.code = (struct span){code, elf_file_read(file->elf, from, code, to - from)};
    region.first_cell = from + CANVAS_LEAD_BYTES - chunk_offset;
    region.segment = bytes_of_segment(file->elf, segment);
    region.address = from - segment->p_offset + segment->p_vaddr;
    region.starts_segment = from == segment->p_offset;
    paint_region(file, &region);
    return true;
}

static void find_got(const struct elf_file *elf, struct machine_code *region)
{
    const GElf_Shdr *parts[] = {elf_file_find_section(elf, ".got"),
                                elf_file_find_section(elf, ".got.plt")};

    region->got_start = elf->sections.len ? UINT64_MAX : 0;
    region->got_end = elf->sections.len ? 0 : UINT64_MAX;
    for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
        if (parts[i]) {
            region->got_start = MIN(region->got_start, parts[i]->sh_addr);
            region->got_end = MAX(region->got_end, parts[i]->sh_addr + parts[i]->sh_size);
        }
    }
}

struct unwind_table *cfi_file_table(struct cfi_file *file, uint32_t chunk)
{
    if (!is_ours(file->elf))
        return unwind_table_uniform(RULE_UNKNOWN);
    if (file->is_go && !file->has_tried_go)
        file->go = go_table_open(file->elf);
    file->has_tried_go = true;

    AUTO_VEC struct u64_list section_addresses = {0};
    AUTO_CANVAS struct canvas canvas = {0};
    size_t painted = 0;

    canvas_init(&canvas);
    VEC_FOR_EACH(section, &file->elf->sections) {
        if (section->sh_flags & SHF_EXECINSTR)
            VEC_PUSH(&section_addresses, section->sh_addr);
    }

    struct machine_code region = {.canvas = &canvas,
                                  .is_go = file->is_go && !file->go,
                                  .entry_address = file->elf->entry_address,
                                  .section_addresses = section_addresses.items,
                                  .section_count = section_addresses.len};

    find_got(file->elf, &region);
    VEC_FOR_EACH(segment, &file->elf->segments) {
        if (painted < MAX_SEGMENTS_IN_CHUNK)
            painted += paint_segment(file, segment, (uint64_t)chunk << CHUNK_SHIFT, region);
    }
    return canvas_to_table(&canvas);
}

struct start_search {
    const struct u64_list *addresses;
    uint64_t *starts;
};

static bool note_start(void *context, const struct fde *fde)
{
    const struct start_search *search = context;
    const struct u64_list *addresses = search->addresses;

    for (size_t i = u64_list_lower_bound(addresses, fde->start);
         fde->cie && i < addresses->len && addresses->items[i] < fde->end && !search->starts[i];
         i++)
        search->starts[i] = fde->start;
    return true;
}

void cfi_file_function_starts(const struct cfi_file *file, const struct u64_list *addresses,
                              uint64_t *starts)
{
    if (!addresses->len)
        return;

    struct start_search search = {addresses, starts};
    struct cfi_query query = {addresses->items[0], addresses->items[addresses->len - 1] + 1,
                              addresses, note_start, &search};

    memset(starts, 0, addresses->len * sizeof(*starts));
    for (size_t i = 0; i < file->section_count; i++)
        cfi_search(&file->sections[i], &query);
}

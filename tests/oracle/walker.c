#include "walker.h"

#include <fcntl.h>
#include <inttypes.h>

#include "base/hash.h"
#include "base/u64_map.h"
#include "process/address_space.h"
#include "process/mapped_file.h"
#include "process/proc.h"
#include "unwind/cfi_file.h"
#include "unwind/walk.h"

struct walk_home {
    const struct registers *sampled;
    uint64_t entry_sp;
};

INLINE bool walk_read_word(struct walk_home *home, uint64_t address, uint64_t *out)
{
    (void)home;
    return tracee_read(address, out, sizeof(*out));
}

INLINE bool walk_read_frame_record(struct walk_home *home, uint64_t address,
                                   struct frame_record *out)
{
    (void)home;
    return tracee_read(address, out, sizeof(*out));
}

INLINE uint32_t walk_read_code(struct walk_home *home, uint64_t address)
{
    uint32_t code;

    (void)home;
    return tracee_read(address, &code, sizeof(code)) ? code : 0;
}

INLINE uint64_t walk_entry_sp(const struct walk_home *home)
{
    return home->entry_sp;
}

INLINE uint64_t walk_sampled_register(const struct walk_home *home, uint32_t number)
{
    return home->sampled->numbered[number % ARCH_REGISTER_COUNT];
}

INLINE uint64_t walk_signature_bits(void)
{
    return arch_signature_bits();
}

struct code_file {
    struct elf_file elf;
    struct cfi_file cfi;
    struct u64_map tables; /* by chunk + 1 */
};

struct walker {
    pid_t pid;
    uint64_t entry_sp;
    struct walker_options options;
    struct proc_maps maps;
    struct u64_map files;
};

struct walker *walker_new(pid_t pid, uint64_t entry_sp, struct walker_options options)
{
    return xmemdup(&(struct walker){.pid = pid, .entry_sp = entry_sp, .options = options},
                   sizeof(struct walker));
}

void walker_forget_mappings(struct walker *walker)
{
    proc_maps_free(&walker->maps);
    walker->maps = (struct proc_maps){0};
}

static const struct code_region *find_region(struct walker *walker, uint64_t address)
{
    if (!walker->maps.regions.len)
        proc_maps_read((uint32_t)walker->pid, &walker->maps);
    VEC_FOR_EACH(region, &walker->maps.regions) {
        if (region->start <= address && address < region->end)
            return region;
    }
    return NULL;
}

static struct code_file *file_of(struct walker *walker, const struct code_region *region)
{
    uint64_t key = hash_combine(region->inode.device, region->inode.number) | 1;
    struct code_file *file = u64_map_get(&walker->files, key);

    if (file)
        return file;
    file = xcalloc(1, sizeof(*file));
    u64_map_put(&walker->files, key, file);

    int fd = region->inode.number ? open(region->name, O_RDONLY) : mapped_file_open_vdso();
    AUTO_ERROR struct error *unreadable = elf_file_open(fd, &file->elf);

    if (!unreadable)
        cfi_file_open(&file->elf, &file->cfi);
    if (walker->options.ignores_cfi)
        file->cfi.section_count = 0;
    return file;
}

/* Returns NULL where there is no code. */
static const struct unwind_rule *find_rule(struct walker *walker, uint64_t address, bool *is_go)
{
    static const struct unwind_rule jit = {.kind = RULE_NONE}, unread = {.kind = RULE_UNREAD};
    const struct code_region *region = find_region(walker, address);

    if (!region || !code_region_has_file(region))
        return region ? &jit : NULL;

    struct code_file *file = file_of(walker, region);
    uint64_t offset = address - region->start + region->file_offset;
    uint32_t chunk = (uint32_t)(offset >> CHUNK_SHIFT);
    struct unwind_table *table = u64_map_get(&file->tables, chunk + 1);

    if (!file->cfi.elf)
        return &unread;
    if (!table) {
        table = cfi_file_table(&file->cfi, chunk);
        u64_map_put(&file->tables, chunk + 1, table);
    }
    *is_go = file->cfi.is_go;

    const struct unwind_rule *rule = unwind_table_find(table, (uint16_t)offset);

    return walker->options.guesses && rule->kind == RULE_UNKNOWN ? &jit : rule;
}

void walker_walk(struct walker *walker, const struct registers *registers, struct walked *out)
{
    static const struct unwind_rule frame_pointer = {.kind = RULE_NONE};
    struct walk_home home = {registers, walker->entry_sp};
    struct walk_state state = walk_state_at(registers->ip, registers->numbered);
    bool by_frame_pointers = walker->options.by_frame_pointers;
    bool has_gap = false;
    uint64_t leaf;

    for (out->len = 0;; out->callers[out->len++] = walk_frame_address(&state)) {
        const struct unwind_rule *rule =
            find_rule(walker, walk_frame_address(&state), &out->ends_in_go);

        if (!rule || out->len == ARRAY_LEN(out->callers)) {
            out->len -= !rule && out->len; /* as the resolver drops it */
            out->end = rule ? TRUNCATED_TOO_DEEP : TRUNCATED_NOT_CODE;
            return;
        }
        out->follows_gap[out->len] = false;
        if (out->len)
            out->stack_pointers[out->len - 1] = state.registers.sp;

        bool is_by_frame_pointer = by_frame_pointers && rule->kind != RULE_ENTRY;
        bool is_injected = is_by_frame_pointer && rule->kind == RULE_INJECTED;
        bool is_at_edge = (is_by_frame_pointer ? !out->len : rule->kind == RULE_NONE) &&
                          walk_jit_edge_step(&home, &state);

        if (is_at_edge && unwind_rule_allows_edge_step(rule))
            continue;
        if (is_at_edge || (is_by_frame_pointer && unwind_rule_may_reuse_fp(rule))) {
            out->end = TRUNCATED_NO_RULE;
            return;
        }
        if (is_by_frame_pointer) {
            has_gap |= out->follows_gap[out->len] = !unwind_rule_keeps_frame(rule);
            rule = &frame_pointer;
        }
        out->end = walk_step(&home, &state, rule, out->len ? &out->callers[out->len - 1] : &leaf);
        state.was_interrupted |= is_injected && !out->follows_gap[out->len];
        if (out->end == STACK_WHOLE && has_gap)
            out->end = TRUNCATED_NO_RULE;
        if (out->end != STACK_UNFINISHED)
            return;
    }
}

char *walker_place(struct walker *walker, uint64_t address)
{
    const struct code_region *region = find_region(walker, address);

    if (!region)
        return xasprintf("%#" PRIx64, address);
    return xasprintf("%s+%#" PRIx64, region->name, address - region->start + region->file_offset);
}

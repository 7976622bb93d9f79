#include "elf/go_heap_layout.h"

#include <sys/param.h>

#include "base/u64_list.h"

#define MAX_CODE_BYTES (8 * KIB)

/* Go's linker places the runtime among the first packages, but a C library's code may precede it.
 */
#define MAX_SEARCHED_FUNCTIONS (256 * 1024)

enum witness {
    ADDS_BUCKET,
    WALKS_BUCKETS,
    SIZES_BUCKET,
    DRAWS_DISTANCE, /* mostly inlined into the next two */
    TAKES_SAMPLE,
    MAKES_CACHE,
    READS_PROFILE,
    READS_PROFILE_BEFORE_1_23,
    WITNESS_COUNT,
};

static const char *const witness_names[WITNESS_COUNT] = {
    [ADDS_BUCKET] = "runtime.stkbucket",
    [WALKS_BUCKETS] = "runtime.mProf_FlushLocked",
    [SIZES_BUCKET] = "runtime.newBucket",
    [DRAWS_DISTANCE] = "runtime.nextSample",
    [TAKES_SAMPLE] = "runtime.profilealloc",
    [MAKES_CACHE] = "runtime.allocmcache",
    [READS_PROFILE] = "runtime.memProfileInternal",
    [READS_PROFILE_BEFORE_1_23] = "runtime.MemProfile",
};

/* What a function's instructions may mention. Bytes that only look like one add noise, which a
 * second function does not share. */
struct operands {
    bool is_present;
    struct u64_list addresses;
    struct u64_list addends;
};

/* A 64-bit `mov` or `lea`, from rip or from a register with a displacement. */
static void decode_x86_64(const uint8_t *code, size_t len, uint64_t start, struct operands *out)
{
    for (size_t at = 0; at + 7 <= len; at++) {
        uint8_t mode = code[at + 2] >> 6, base = code[at + 2] & 7;
        bool is_lea = code[at + 1] == 0x8d;
        int32_t displacement;

        if ((code[at] & 0xf8) != 0x48 || (!is_lea && code[at + 1] != 0x8b))
            continue;
        memcpy(&displacement, code + at + 3, sizeof(displacement));
        if (mode == 0 && base == 5)
            VEC_PUSH(&out->addresses, start + at + 7 + (uint64_t)(int64_t)displacement);
        else if (is_lea && (mode == 1 || mode == 2) && base != 4)
            VEC_PUSH(&out->addends, mode == 1 ? code[at + 3] : (uint32_t)displacement);
    }
}

/* `add` of a constant; and `adrp`, which Go always follows at once by its `add` or `ldr`. */
static void decode_arm64(const uint8_t *code, size_t len, uint64_t start, struct operands *out)
{
    uint32_t before = 0, word;

    for (size_t at = 0; at + sizeof(word) <= len; at += sizeof(word), before = word) {
        memcpy(&word, code + at, sizeof(word));

        bool is_add = word >> 22 == 0x244, is_load = word >> 22 == 0x3e5;
        uint64_t constant = word >> 10 & 0xfff, base = word >> 5 & 31;

        if ((is_add || is_load) && (before & 0x9f000000) == 0x90000000 && (before & 31) == base) {
            uint64_t pages = (before >> 5 & 0x7ffff) << 2 | (before >> 29 & 3);

            pages = (pages ^ 1 << 20) - (1 << 20);
            VEC_PUSH(&out->addresses, (((start + at - sizeof(word)) >> 12) + pages) * 4096 +
                                          constant * (is_load ? 8 : 1));
        } else if (is_add && base != 31) {
            VEC_PUSH(&out->addends, constant);
        }
    }
}

static void decode(struct go_table *table, uint32_t index, struct operands *out)
{
    struct go_function function;
    uint8_t code[MAX_CODE_BYTES];

    if (out->is_present || !go_table_function(table, index, &function))
        return;

    size_t len = MIN(function.end - function.start, sizeof(code));

    out->is_present = true;
    go_table_read(table, function.start, code, len);
    (table->file->machine == EM_AARCH64 ? decode_arm64 : decode_x86_64)(code, len, function.start,
                                                                        out);
    u64_list_sort_unique(&out->addresses);
    u64_list_sort_unique(&out->addends);
}

static bool has(const struct u64_list *list, uint64_t value)
{
    size_t index = u64_list_lower_bound(list, value);

    return index < list->len && list->items[index] == value;
}

/* Whether a word of writable memory is there, which starts as 0 in .bss or else as `initial`. */
static bool is_variable(struct go_table *table, uint64_t address, uint64_t initial)
{
    VEC_FOR_EACH(segment, &table->file->segments) {
        uint64_t offset = address - segment->p_vaddr, value;

        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W) || offset >= segment->p_memsz)
            continue;
        go_table_read(table, address, &value, sizeof(value));
        return !(address % sizeof(value)) &&
               (offset >= segment->p_filesz || (initial && value == initial));
    }
    return false;
}

/* Returns 0 unless there is exactly one. */
static uint64_t common_variable(struct go_table *table, const struct operands *one,
                                const struct operands *other, uint64_t initial)
{
    uint64_t found = 0;

    VEC_FOR_EACH(address, &one->addresses) {
        if (!has(&other->addresses, *address) || !is_variable(table, *address, initial))
            continue;
        if (found)
            return 0;
        found = *address;
    }
    return found;
}

/* Until Go 1.26 a cycle also counts bytes. The size of a bucket without frames tells which. */
static uint64_t find_cycle_words(const struct operands *sizer)
{
    bool has_two = has(&sizer->addends, sizeof(struct go_bucket) + sizeof(uint64_t[GO_CYCLES][2]));
    bool has_four = has(&sizer->addends, sizeof(struct go_bucket) + sizeof(uint64_t[GO_CYCLES][4]));

    return has_two == has_four ? 0 : has_two ? 2 : 4;
}

struct error *go_heap_layout_find(struct go_table *table, struct go_heap_layout *out)
{
    struct operands seen[WITNESS_COUNT] = {0};
    uint64_t count = MIN(table->module.header.function_count, MAX_SEARCHED_FUNCTIONS);
    uint64_t text = table->module.text_address;

    for (uint32_t index = 0; index < count; index++) {
        for (size_t i = 0; i < WITNESS_COUNT; i++) {
            if (go_table_is_named(table, index, witness_names[i]))
                decode(table, index, &seen[i]);
        }
    }

    bool is_inlined = !seen[DRAWS_DISTANCE].is_present;

    *out = (struct go_heap_layout){
        .place.list_address = common_variable(table, &seen[ADDS_BUCKET], &seen[WALKS_BUCKETS], 0),
        .place.rate_address =
            common_variable(table, &seen[is_inlined ? TAKES_SAMPLE : DRAWS_DISTANCE],
                            &seen[is_inlined ? MAKES_CACHE : DRAWS_DISTANCE], GO_DEFAULT_HEAP_RATE),
        .place.cycle_words = find_cycle_words(&seen[SIZES_BUCKET]),
        .code_shift = text - elf_file_range_at(table->file, text).offset,
        .is_unused = !seen[READS_PROFILE].is_present && !seen[READS_PROFILE_BEFORE_1_23].is_present,
    };
    for (size_t i = 0; i < WITNESS_COUNT; i++) {
        VEC_FREE(&seen[i].addresses);
        VEC_FREE(&seen[i].addends);
    }
    if (!out->place.cycle_words)
        return error_new("its runtime's buckets have an unknown size");
    if (!out->place.list_address || !out->place.rate_address)
        return error_new("its runtime's code does not show where the profile is");
    return NULL;
}

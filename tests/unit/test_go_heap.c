/* Go's own heap profile: where a real program keeps it, and reading it from memory that lies. */
#include <fcntl.h>

#include "checks.h"
#include "elf/go_heap_layout.h"
#include "elf/go_table.h"
#include "runtime/go/profile.h"
#include "runtime/symbols.h"

#define BASE 0x10000
#define BUCKET_COUNT 40

struct test_bucket {
    struct go_bucket head;
    uint64_t frames[3];
    uint64_t cycles[GO_CYCLES][GO_MAX_CYCLE_WORDS];
};

static union {
    struct {
        uint64_t newest;
        int64_t rate;
        struct test_bucket buckets[BUCKET_COUNT];
    };
    uint8_t bytes[3 * GO_COPY_PAGE_BYTES];
} process;

static const struct go_place place = {BASE, BASE + sizeof(uint64_t), GO_MAX_CYCLE_WORDS};

static uint64_t address_of(size_t index)
{
    return BASE + (uint64_t)((uint8_t *)&process.buckets[index] - process.bytes);
}

/* Each bucket has published 5 allocations and 2 frees, and has 3 and 1 pending. */
static void make_process(void)
{
    process.newest = address_of(0);
    process.rate = GO_DEFAULT_HEAP_RATE;
    for (size_t i = 0; i < BUCKET_COUNT; i++) {
        uint64_t hash = go_hash_add(go_hash_add(go_hash_add(0, i), 2), 3);
        uint64_t older = i + 1 < BUCKET_COUNT ? address_of(i + 1) : 0;

        process.buckets[i] = (struct test_bucket){
            {0, older, GO_BUCKET_OF_MEMORY, go_hash_finish(hash, 10), 10, 3},
            {i, 2, 3},
            {{5, 2, 50, 20}, {1, 0, 10, 0}, {0}, {2, 1, 20, 10}},
        };
    }
}

static bool read_process(void *context, uint64_t address, void *out, size_t len)
{
    (void)context;
    if (address < BASE || address - BASE + len > sizeof(process))
        return false;
    memcpy(out, process.bytes + (address - BASE), len);
    return true;
}

static struct error *read_profile(struct go_profile *out)
{
    go_profile_free(out);
    return go_profile_read(&(struct target_memory){.read = read_process}, &place, out);
}

TEST(pending_counts_show_only_until_any_are_published)
{
    AUTO_GO_PROFILE struct go_profile profile = {0};

    make_process();
    for (size_t i = 1; i < BUCKET_COUNT; i++)
        memset(process.buckets[i].cycles[0], 0, sizeof(process.buckets[i].cycles[0]));
    assert_ok(read_profile(&profile));
    assert_int_equal(profile.sites.len, BUCKET_COUNT);
    assert_int_equal(profile.sites.items[0].held, 3);
    assert_int_equal(profile.sites.items[1].allocations, 0);

    memset(process.buckets[0].cycles[0], 0, sizeof(process.buckets[0].cycles[0]));
    assert_ok(read_profile(&profile));
    assert_int_equal(profile.sites.items[1].allocations, 3);
    assert_int_equal(profile.sites.items[1].held, 2);
}

TEST(a_list_that_lies_is_refused)
{
    AUTO_GO_PROFILE struct go_profile profile = {0};

    make_process();
    process.buckets[7].frames[1]++;
    assert_fails(read_profile(&profile), "damaged");
    make_process();
    process.buckets[7].head.frame_count = GO_MAX_FRAMES + 1;
    assert_fails(read_profile(&profile), "damaged");
    make_process();
    process.buckets[7].cycles[0][2] = 5;
    assert_fails(read_profile(&profile), "unknown layout");
    make_process();
    process.buckets[7].head.older = UINT64_MAX - 8;
    assert_fails(read_profile(&profile), "leads out");
    make_process();
    process.buckets[7].head.older = address_of(3);
    assert_fails(read_profile(&profile), "more than");
}

static void append_record(struct bytes *copy, uint32_t type, uint64_t address, const void *data,
                          size_t len)
{
    struct go_record record = {.type = type, .address = address};

    VEC_APPEND(copy, &record, sizeof(record));
    VEC_APPEND(copy, data, len);
}

TEST(a_copy_must_have_followed_the_true_list_to_its_end)
{
    AUTO_GO_PROFILE struct go_profile profile = {0};
    AUTO_BYTES struct bytes copy = {0};

    make_process();
    append_record(&copy, GO_RECORD_BUCKET, 0, process.buckets, sizeof(*process.buckets));
    assert_fails(go_profile_parse(bytes_span(&copy), &place, false, &profile), "ended before");
    append_record(&copy, GO_RECORD_PAGE, BASE, process.bytes, GO_COPY_PAGE_BYTES);
    go_profile_free(&profile);
    assert_ok(go_profile_parse(bytes_span(&copy), &place, false, &profile));
    assert_true(profile.lacks_oldest);
    assert_int_equal(profile.sites.items[0].held, 3);

    append_record(&copy, GO_RECORD_END, address_of(0), "", 0);
    go_profile_free(&profile);
    assert_ok(go_profile_parse(bytes_span(&copy), &place, true, &profile));
    assert_false(profile.lacks_oldest);
    assert_int_equal(profile.sites.items[0].held, 5);

    append_record(&copy, GO_RECORD_END, address_of(1), "", 0);
    assert_fails(go_profile_parse(bytes_span(&copy), &place, true, &profile), "ended before");
}

TEST(estimates_are_unbiased_and_cannot_overflow)
{
    /* A block as large as the rate is sampled with a chance of 1 - 1/e. */
    assert_int_equal(go_estimate(1000, 4096, 4096).objects, 1581);
    assert_int_equal(go_estimate(3, 24, 1).bytes, 72);
    assert_true(go_estimate(UINT64_MAX, UINT64_MAX, INT64_MAX).bytes > 0);
    assert_true(go_estimate(1, 1, INT64_MAX).objects > 0);
}

TEST(a_real_programs_code_gives_what_its_symbols_say)
{
    struct wanted_symbol symbols[] = {{.name = "runtime.mbuckets"},
                                      {.name = "runtime.MemProfileRate"}};
    AUTO_ELF_FILE struct elf_file file = {0};
    struct go_heap_layout layout;

    if (system("go version >/dev/null")) /* NOLINT(cert-env33-c,bugprone-command-processor) */
        skip();
    /* NOLINTNEXTLINE(cert-env33-c,bugprone-command-processor) */
    assert_int_equal(system("echo 'package main; func main() {}' >a.go && go build -o a a.go"), 0);

    AUTO_FD int fd = open("a", O_RDONLY);

    assert_ok(elf_file_open(fd, &file));

    AUTO_GO_TABLE struct go_table *table = go_table_open(&file);

    assert_non_null(table);
    assert_ok(go_heap_layout_find(table, &layout));
    runtime_find_symbols(&file, symbols, ARRAY_LEN(symbols));
    assert_int_equal(layout.place.list_address, symbols[0].address);
    assert_int_equal(layout.place.rate_address, symbols[1].address);
    assert_true(layout.is_unused);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pending_counts_show_only_until_any_are_published),
        cmocka_unit_test(a_list_that_lies_is_refused),
        cmocka_unit_test(a_copy_must_have_followed_the_true_list_to_its_end),
        cmocka_unit_test(estimates_are_unbiased_and_cannot_overflow),
        IN_SCRATCH(a_real_programs_code_gives_what_its_symbols_say),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

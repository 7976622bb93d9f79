#include <fcntl.h>
#include <inttypes.h>

#include "checks.h"
#include "symbolize/kernel/kallsyms.h"
#include "symbolize/kernel/kallsyms_snapshot.h"
#include "worker/wire.h"

#define TEXT UINT64_C(0xffffffff81000000)
#define MODULE UINT64_C(0xffffffffc0000000)
#define SYMBOLS 5000
#define STRIDE UINT64_C(64)

static void write_kallsyms(const char *module_symbol)
{
    FILE *file = fopen("kallsyms", "w");

    assert_non_null(file);
    fprintf(file, "%016x A per_cpu\n%" PRIx64 " T _stext\n", 0, TEXT);
    for (uint64_t i = 0; i < SYMBOLS; i++) {
        fprintf(file, "%" PRIx64 " t __alias_%" PRIu64 "\n", TEXT + i * STRIDE, i);
        fprintf(file, "%" PRIx64 " T function_%" PRIu64 "\n", TEXT + i * STRIDE, i);
    }
    fprintf(file, "%" PRIx64 " T _etext\n", TEXT + SYMBOLS * STRIDE);
    fprintf(file, "%" PRIx64 " t second\t[mod]\n", MODULE + 0x100);
    fprintf(file, "%" PRIx64 " t %s\t[mod]\n", MODULE, module_symbol);
    fclose(file);
}

static void put_request(struct bytes *input, uint64_t load_id, const struct u64_list *addresses)
{
    struct kernel_extent module = {MODULE, MODULE + 0x200, load_id, "mod"};

    wire_put_u32(input, 1);
    VEC_APPEND(input, &module, sizeof(module));
    VEC_FOR_EACH(address, addresses)
        wire_put_u64(input, *address);
}

TEST(the_copy_answers_as_the_file_does)
{
    AUTO(kallsyms_snapshot_free) struct kallsyms_snapshot snapshot = {0};
    uint64_t seed = 11;

    write_kallsyms("first");
    for (int round = 0; round < 100; round++) {
        AUTO_VEC struct u64_list addresses = {0};
        AUTO_BYTES struct bytes input = {0};
        AUTO_BYTES struct bytes expected = {0};
        AUTO_BYTES struct bytes reply = {0};
        AUTO_FD int fd = open("kallsyms", O_RDONLY);

        for (int i = 0; i <= round * round / 10; i++)
            VEC_PUSH(&addresses, TEXT + random_next(&seed) % ((SYMBOLS + 9) * STRIDE));
        VEC_PUSH(&addresses, MODULE + random_next(&seed) % 0x300);
        u64_list_sort_unique(&addresses);
        put_request(&input, 1, &addresses);
        assert_ok(kallsyms_job(&fd, bytes_span(&input), &expected));
        assert_ok(kallsyms_snapshot_look_up(&snapshot, "kallsyms", bytes_span(&input), &reply));
        assert_int_equal(reply.len, expected.len);
        assert_memory_equal(reply.items, expected.items, reply.len);
    }
    assert_true(snapshot.blocks.len > 10);
}

static bool module_has(struct kallsyms_snapshot *snapshot, uint64_t load_id, const char *name)
{
    AUTO_BYTES struct bytes input = {0};
    AUTO_BYTES struct bytes reply = {0};

    put_request(&input, load_id, &(struct u64_list){&(uint64_t){MODULE}, 1, 1});
    assert_ok(kallsyms_snapshot_look_up(snapshot, "kallsyms", bytes_span(&input), &reply));
    return reply.items && memmem(reply.items, reply.len, name, strlen(name));
}

TEST(the_file_is_read_again_only_for_code_that_was_loaded_since)
{
    AUTO(kallsyms_snapshot_free) struct kallsyms_snapshot snapshot = {0};

    write_kallsyms("older");
    assert_true(module_has(&snapshot, 1, "older"));
    write_kallsyms("newer");
    assert_true(module_has(&snapshot, 1, "older"));
    assert_true(module_has(&snapshot, 3, "newer"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(the_copy_answers_as_the_file_does),
        IN_SCRATCH(the_file_is_read_again_only_for_code_that_was_loaded_since),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include <zlib.h>

#include "checks.h"
#include "io/gzip.h"

TEST(output_reads_back_across_the_change_of_level)
{
    AUTO_BYTES struct bytes written = {0};
    AUTO_OUTPUT_FILE struct output_file *file = NULL;
    struct gzip_writer *writer = NULL;
    uint64_t seed = 5;

    assert_ok(output_file_open("out.gz", false, &file));
    assert_ok(gzip_open(file, &writer));
    while (written.len < 10 * MIB) {
        uint64_t words[16] = {random_next(&seed) % 1000};

        VEC_APPEND(&written, words, sizeof(words));
        gzip_write(writer, (struct span){(const uint8_t *)words, sizeof(words)});
    }
    gzip_close(writer);
    assert_ok(output_file_commit(file));

    AUTO_FREE uint8_t *read_back = xcalloc(written.len + 1, 1);
    gzFile packed = gzopen("out.gz", "r");

    assert_int_equal(gzread(packed, read_back, (unsigned)written.len + 1), written.len);
    assert_int_equal(gzclose(packed), Z_OK);
    assert_memory_equal(read_back, written.items, written.len);
}

int main(void)
{
    const struct CMUnitTest tests[] = {IN_SCRATCH(output_reads_back_across_the_change_of_level)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Each runtime's walker and names, over memory that was recorded from the real runtime. It is built
 * once for each architecture. `make recordings` renews the fixtures. */
#include "checks.h"

#include <glob.h>
#include <zlib.h>

#include "../fuzz/runtime_input.h"
#include "arch/arch.h"

#define MACHINE (ARCH_ELF_MACHINE == EM_X86_64 ? "x86_64" : "aarch64")
#define RECORDING_MAX_BYTES (4 * MIB)
#define DAMAGED_COPIES 150

static void for_each_recording(void (*check)(const char *path, struct span recording))
{
    AUTO_FREE char *pattern = xasprintf("tests/fixtures/runtimes/%s/*.gz", MACHINE);
    AUTO_FREE uint8_t *bytes = xcalloc(RECORDING_MAX_BYTES, 1);
    AUTO(globfree) glob_t found = {0};

    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, RUNTIME_COUNT);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        gzFile file = gzopen(found.gl_pathv[i], "rb");
        int len = gzread(file, bytes, RECORDING_MAX_BYTES);

        gzclose(file);
        assert_true(len > 0);
        check(found.gl_pathv[i], (struct span){bytes, (size_t)len});
    }
}

static void check_chain(const char *path, struct span recording)
{
    AUTO_BYTES struct bytes functions = {0};

    runtime_input_replay(recording, &functions);
    if (!runtime_functions_hold_chain(bytes_span(&functions)))
        fail_msg("%s gave \"%.*s\"", path, (int)functions.len, functions.items);
}

TEST(a_recorded_sample_has_its_chain)
{
    for_each_recording(check_chain);
}

/* The copy is the caller's to free. Its pieces may be written to. */
static uint8_t *copy_pieces(struct span recording, struct pieces *out)
{
    uint8_t *copy = xmemdup(recording.data, recording.len);

    pieces_parse((struct span){copy, recording.len}, out);
    return copy;
}

static void check_garbage(const char *path, struct span recording)
{
    for (uint64_t round = 1; round <= 8; round++) {
        AUTO_VEC struct pieces pieces = {0};
        AUTO_FREE uint8_t *copy = copy_pieces(recording, &pieces);
        uint64_t seed = round * 0x9e3779b97f4a7c15;

        for (size_t i = PIECE_MEMORY; i < pieces.len; i++) {
            for (size_t at = 0; at < pieces.items[i].bytes.len; at++)
                ((uint8_t *)pieces.items[i].bytes.data)[at] = (uint8_t)random_next(&seed);
        }
        if (runtime_input_replay((struct span){copy, recording.len}, NULL))
            fail_msg("%s names garbage", path);
    }
}

TEST(garbage_memory_gives_no_name)
{
    for_each_recording(check_garbage);
}

/* The sanitizers and the replay's own checks judge it. Damage has to cost some copies their chain,
 * or it has reached nothing. */
static void check_damage(const char *path, struct span recording)
{
    uint64_t seed = 1;
    size_t broken = 0;

    for (size_t round = 0; round < DAMAGED_COPIES; round++) {
        AUTO_VEC struct pieces pieces = {0};
        AUTO_FREE uint8_t *copy = copy_pieces(recording, &pieces);
        AUTO_BYTES struct bytes functions = {0};

        for (size_t hit = 0; hit <= round % 16; hit++) {
            struct span piece = pieces.items[random_next(&seed) % pieces.len].bytes;

            if (piece.len)
                ((uint8_t *)piece.data)[random_next(&seed) % piece.len] ^=
                    (uint8_t)(1 + random_next(&seed) % 255);
        }
        runtime_input_replay((struct span){copy, recording.len}, &functions);
        broken += !runtime_functions_hold_chain(bytes_span(&functions));
    }
    if (!broken)
        fail_msg("no damage to %s was noticed", path);
}

TEST(damaged_memory_and_facts_do_no_harm)
{
    for_each_recording(check_damage);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_recorded_sample_has_its_chain),
        cmocka_unit_test(garbage_memory_gives_no_name),
        cmocka_unit_test(damaged_memory_and_facts_do_no_harm),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

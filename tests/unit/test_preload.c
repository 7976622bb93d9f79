/* The parts of the in-process heap sampler that need no interposing, and its file. */
#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "../../preload/odds.h"
#include "../../preload/sampled.c" /* NOLINT(bugprone-suspicious-include) */
#include "abi/heap_hooks.h"
#include "base/file.h"
#include "capture/sources/heap/preload_file.h"

#define THREADS 4
#define BLOCKS_A_THREAD 100000

static void distances_and_weights_follow_their_formulas(void **state)
{
    (void)state;
    for (uint64_t i = 1; i <= 20000; i++) {
        uint64_t random = odds_mix(i) >> i % 50, rate = 2 + (odds_mix(~i) >> (24 + i % 40));
        uint64_t size = 1 + (odds_mix(i << 32) % (rate * 30) >> i % 23);
        double distance = -(double)rate * log((double)(random | 1) / 0x1p64);
        double weight = (double)size / -expm1(-(double)size / (double)rate);

        assert_true(fabs((double)odds_distance(random, rate) + 0.5 - distance) <=
                    0.501 + (double)rate * 1e-10);
        assert_true(fabs((double)odds_weight(size, rate, 1U << 31) - weight) <=
                    0.501 + weight * 1e-7);
    }
    assert_int_equal(odds_weight(0, 1, ~0U), 0);
    assert_int_equal(odds_weight(3, 1, ~0U), 3);
    assert_int_equal(odds_weight(1, 2, 0), 2);
    assert_int_equal(odds_weight(1, 2, ~0U), 3);
}

static word block_at(word thread, word index)
{
    return 0x7f0000000000 + (index * THREADS + thread) * 32;
}

/* Returns how many answers were wrong. */
static void *add_and_remove(void *argument)
{
    word thread = (word)argument, wrong = 0;

    for (word i = 0; i < BLOCKS_A_THREAD; i++)
        sampled_add(block_at(thread, i));
    for (word i = 0; i < BLOCKS_A_THREAD; i++) {
        word block = block_at(thread, i);

        wrong += sampled_remove(block + 16);
        wrong += !sampled_may_have(block) || !sampled_remove(block);
        wrong += sampled_remove(block);
    }
    return (void *)wrong;
}

static void the_set_misses_no_block_and_ends_empty(void **state)
{
    pthread_t threads[THREADS];

    (void)state;
    for (word i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, add_and_remove, (void *)i), 0);
    for (word i = 0; i < THREADS; i++) {
        void *wrong;

        assert_int_equal(pthread_join(threads[i], &wrong), 0);
        assert_null(wrong);
    }
    for (size_t i = 0; i < sizeof(sampled_counters); i++)
        assert_int_equal(sampled_counters[i], 0);
}

/* These all share one counter. */
static void a_counter_that_overflows_misses_no_block(void **state)
{
    (void)state;
    for (word i = 1; i <= 1000; i++)
        sampled_add(i << 32 | 16);
    for (word i = 1; i <= 1000; i++)
        assert_true(sampled_remove(i << 32 | 16));
    assert_false(sampled_remove(16));
}

static void only_unchanged_hooks_are_found(void **state)
{
    struct span own = preload_file_bytes();
    AUTO_FREE uint8_t *copy = memcpy(xcalloc(1, own.len), own.data, own.len);
    uint64_t first = preload_file_find_hooks(own);

    (void)state;
    assert_memory_equal(copy + first - HEAP_HOOK_SLOT_BYTES, HEAP_HOOKS_MARK, HEAP_HOOK_SLOT_BYTES);
    assert_int_equal(preload_file_find_hooks((struct span){copy, first + 40}), 0);
    assert_int_equal(preload_file_find_hooks((struct span){copy + 1, own.len - 1}), 0);
    copy[first + HEAP_HOOK_SLOT_BYTES] ^= 1;
    assert_int_equal(preload_file_find_hooks((struct span){copy, own.len}), 0);
}

static void the_file_is_mended_and_shuns_open_folders(void **state)
{
    char parent[] = "/tmp/preload-XXXXXX";
    AUTO_FREE char *path = NULL;
    AUTO_FREE char *again = NULL;
    AUTO_BYTES struct bytes found = {0};

    (void)state;
    assert_non_null(mkdtemp(parent));
    assert_int_equal(chmod(parent, 0777), 0);

    AUTO_ERROR struct error *refusal = preload_file_provide_in(parent, &path);

    assert_non_null(refusal);
    assert_int_equal(chmod(parent, 0755), 0);
    assert_null(preload_file_provide_in(parent, &path));
    assert_int_equal(unlink(path) || symlink("/dev/null", path), 0);
    assert_null(preload_file_provide_in(parent, &again));
    assert_string_equal(path, again);
    assert_null(file_read(path, MIB, &found));
    assert_int_equal(found.len, preload_file_bytes().len);
    for (int level = 0; level < 4; level++) {
        assert_int_equal(remove(path), 0);
        *strrchr(path, '/') = 0;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(distances_and_weights_follow_their_formulas),
        cmocka_unit_test(the_set_misses_no_block_and_ends_empty),
        cmocka_unit_test(a_counter_that_overflows_misses_no_block),
        cmocka_unit_test(only_unchanged_hooks_are_found),
        cmocka_unit_test(the_file_is_mended_and_shuns_open_folders),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

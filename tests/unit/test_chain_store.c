#include "capture/bpf/chain_store.h"
#include "checks.h"

#define AUTO_STORE AUTO(chain_store_free)
#define CHAINS 1000

static void add(struct chain_store *store, uint64_t hash, uint32_t epoch, const uint64_t *frames,
                size_t len)
{
    chain_store_add(store, &(struct chain_record){.epoch = epoch, .hash = hash},
                    (struct chain){frames, len});
}

TEST(only_hash_zero_is_in_an_empty_store)
{
    struct chain_store store = {0};
    struct chain chain = {.len = 1};

    assert_true(chain_store_find(&store, 0, &chain));
    assert_int_equal(chain.len, 0);
    assert_false(chain_store_find(&store, 1, &chain));
}

TEST(a_chain_sent_twice_is_copied_once)
{
    AUTO_STORE struct chain_store store = {0};
    uint64_t frames[] = {1, 2, 3};
    struct chain chain;

    add(&store, 9, 0, frames, 3);

    size_t bytes = store.bytes;

    add(&store, 9, 0, frames, 3);
    frames[0] = 0;
    assert_true(bytes >= sizeof(frames));
    assert_int_equal(store.bytes, bytes);
    assert_true(chain_store_find(&store, 9, &chain));
    assert_int_equal(chain.frames[0], 1);
}

TEST(dropping_epochs_keeps_just_the_named_one_and_its_bytes)
{
    AUTO_STORE struct chain_store store = {0};
    AUTO_STORE struct chain_store survivors = {0};
    uint64_t values[2 * CHAINS];
    uint64_t seed = 1;

    for (size_t i = 0; i < sizeof(values) / sizeof(*values); i++)
        values[i] = random_next(&seed);
    for (size_t i = 0; i < CHAINS; i++) {
        add(&store, values[i], (uint32_t)(i % 3), values + i, i + 1);
        if (i % 3 == 1)
            add(&survivors, values[i], 1, values + i, i + 1);
    }
    chain_store_drop_other_epochs(&store, 1);
    assert_int_equal(store.bytes, survivors.bytes);
    for (size_t i = 0; i < CHAINS; i++) {
        struct chain chain;

        assert_int_equal(chain_store_find(&store, values[i], &chain), i % 3 == 1);
        assert_int_equal(chain.len, i % 3 == 1 ? i + 1 : 0);
        if (chain.len)
            assert_memory_equal(chain.frames, values + i, chain.len * sizeof(*values));
    }
    chain_store_drop_other_epochs(&store, 2);
    assert_int_equal(store.bytes, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_hash_zero_is_in_an_empty_store),
        cmocka_unit_test(a_chain_sent_twice_is_copied_once),
        cmocka_unit_test(dropping_epochs_keeps_just_the_named_one_and_its_bytes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

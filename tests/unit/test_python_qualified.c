/* The qualified names that are derived for CPython before 3.11. */
#include "python_world.h"

#include "runtime/python/dict.h"

TEST(a_qualified_name_counts_only_where_it_is_the_way_to_the_function)
{
    static const char *const qualnames[] = {"C.l", "D.l", "C.x", "C.D.l"};

    for (size_t round = 0; round < 3 * ARRAY_LEN(qualnames); round++) {
        AUTO_WORLD struct world *world = new_world(&releases[round % 3], true);

        put_in_class(world, qualnames[round / 3]);

        struct replay_progress progress = walk(world);

        assert_int_equal(name(world, progress.frames.items), round < 3 ? 'C' : 'l');
        free(progress.frames.items);
    }
}

static uint64_t method_of(struct world *world)
{
    const struct python_release *release = release_of(world);
    struct python_reader reader = {&world->memory, release, &world->process.types};
    AUTO_VEC struct python_entries globals = {0};
    AUTO_VEC struct python_entries scope = {0};
    uint64_t link = world->frames[DEPTH - 1] + release->offsets.frame_globals;

    assert_true(python_read_dict(&reader, target_u64(&world->memory, link), &globals));
    link = globals.items[2].value + release->scopes.type_dict;
    assert_true(python_read_dict(&reader, target_u64(&world->memory, link), &scope));
    return scope.items[1].value;
}

/* A dict that is growing frees its keys, so a read may find anything there. */
TEST(a_function_whose_attributes_cannot_all_be_read_may_be_a_wrapper)
{
    for (size_t round = 0; round < 4; round++) {
        AUTO_WORLD struct world *world = new_world(releases, true);
        uint64_t keys[] = {new_word_string(world, "other"), new_word_string(world, "__wrapped__"),
                           2 * BASE, new_word_string(world, "other")};
        uint64_t dict = new_dict(world, (uint64_t[]){keys[round], keys[0]}, 1);

        if (round == 3)
            put(world, dict + releases->scopes.dict_keys, 2 * BASE, 8);
        put_in_class(world, "C.l");
        put(world, method_of(world) + releases->scopes.function_dict, dict, 8);

        struct replay_progress progress = walk(world);

        assert_int_equal(name(world, progress.frames.items), round ? 'l' : 'C');
        free(progress.frames.items);
    }
}

TEST(garbage_in_a_module_costs_only_the_qualified_name)
{
    uint64_t seed = SEED;
    size_t qualified = 0;

    for (size_t round = 0; round < 1500; round++) {
        AUTO_WORLD struct world *world = new_world(&releases[round % 3], true);
        size_t start = world->used;

        put_in_class(world, "C.l");
        if (round % 4 == 3)
            put(world, world->codes[DEPTH - 1] + releases->scopes.code_flags, 0x11, 4);
        for (size_t i = 0; i < round % 150; i++) {
            uint64_t word = random_next(&seed);
            size_t size = world->used - start;
            uint64_t values[] = {word, word % 300, BASE + start + word % size / 8 * 8};

            put(world, BASE + start + random_next(&seed) % size / 8 * 8, values[i % 3], 8);
        }

        struct replay_progress progress = walk(world);
        char initial = name(world, progress.frames.items);

        assert_true(initial == 'C' || initial == 'l');
        qualified += initial == 'C';
        free(progress.frames.items);
    }
    assert_in_range(qualified, 20, 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_qualified_name_counts_only_where_it_is_the_way_to_the_function),
        cmocka_unit_test(a_function_whose_attributes_cannot_all_be_read_may_be_a_wrapper),
        cmocka_unit_test(garbage_in_a_module_costs_only_the_qualified_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

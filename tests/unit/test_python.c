/* CPython's walker and names, over a made-up process that is then damaged at random. */
#include "python_world.h"

/* As the file of a free-threaded 3.14 has it. */
static struct python_release free_threaded_release(void)
{
    struct python_release release = releases[ARRAY_LEN(releases) - 1];
    struct python_offsets *at = &release.offsets;

    assert_true(release.is_free_threaded);
    at->runtime_interpreters = 40, at->interpreter_threads = 72;
    at->thread_next = 8, at->thread_interpreter = 16, at->thread_frame = 72, at->thread_id = 152;
    at->frame_previous = 8, at->frame_instruction = 56, at->frame_entry_mark = 78;
    at->code_first_line = 84, at->code_file = 128, at->code_name = 144, at->code_lines = 152;
    at->code_copies = 224, at->code_instructions = 232;
    at->object_type = 24, at->type_name = 40, at->bytes_len = 32, at->bytes_data = 48;
    at->string_len = 32, at->string_state = 48, at->string_ascii_data = 56;
    return release;
}

static uint32_t line_of(struct world *world, const struct runtime_frame *frame)
{
    AUTO_FREE struct runtime_names *names = xreallocarray(NULL, 1, sizeof(*names));

    renew_limits(world);
    assert_true(python_runtime.name_frame(&world->process, &world->target, frame, names));
    return names->lines[0].line;
}

TEST(without_the_gil_either_count_keeps_code_alive)
{
    struct python_release release = free_threaded_release();
    AUTO_WORLD struct world *world = new_world(&release, true);
    struct replay_progress progress = walk(world);
    const struct runtime_frame *frame = progress.frames.items;
    const uint64_t merged = 3;

    put(world, frame->object, THREAD_POINTER, 8);
    assert_int_equal(name(world, frame), 'a' + DEPTH - 1);
    put(world, frame->object + release.offsets.object_local_count, 0, 4);
    put(world, frame->object + release.offsets.object_shared_count, 1 << 2 | merged, 8);
    assert_int_equal(name(world, frame), 'a' + DEPTH - 1);
    put(world, frame->object + release.offsets.object_shared_count, merged, 8);
    assert_int_equal(name(world, frame), 0);
    free(progress.frames.items);
}

TEST(a_line_comes_from_the_copy_of_the_bytecode_that_holds_the_instruction)
{
    struct python_release release = free_threaded_release();
    const struct python_offsets *at = &release.offsets;
    AUTO_WORLD struct world *world = new_world(&release, true);
    uint64_t code = world->codes[DEPTH - 1];
    uint64_t table = target_u64(&world->memory, code + at->code_lines);
    uint64_t array = allocate(world, 32);
    uint64_t copy = allocate(world, 8);

    /* Two instructions, each one line on. */
    put(world, code + at->bytes_len, 2, 8);
    put(world, table + at->bytes_data, 0xd80000d8, 4);
    put(world, code + at->code_copies, array, 8);
    put(world, array, 3, 8);
    put(world, array + 8, code + at->code_instructions, 8);
    put(world, array + 24, copy, 8);
    put(world, world->frames[DEPTH - 1] + at->frame_instruction, copy + 2, 8);

    struct replay_progress progress = walk(world);

    assert_int_equal(line_of(world, progress.frames.items), 9);
    put(world, array + 24, copy + 4, 8);
    assert_int_equal(line_of(world, progress.frames.items), 0);
    put(world, array, UINT64_MAX, 8);
    assert_int_equal(line_of(world, progress.frames.items), 0);
    free(progress.frames.items);
}

TEST(finds_the_sampled_thread_by_its_slot_or_in_the_list)
{
    FOR_EACH_RELEASE(release)
    {
        for (int has_slot = 0; has_slot < 2; has_slot++) {
            AUTO_WORLD struct world *world = new_world(release, has_slot);
            struct replay_progress progress = walk(world);

            assert_int_equal(progress.frames.len, DEPTH);
            assert_false(progress.is_broken);
            for (int i = 0; i < DEPTH; i++) {
                const struct runtime_frame *frame = &progress.frames.items[DEPTH - 1 - i];

                assert_int_equal(name(world, frame), 'a' + i);
                assert_int_equal(frame->flags == RUNTIME_FRAME_IS_ENTRY,
                                 release->minor <= 10 || i % 4 == 0);
            }
            free(progress.frames.items);
        }
    }
}

/* The walker takes 32 frames at a time, and reads code in runs that rise and fall. */
TEST(a_deep_stack_keeps_its_names_and_entries_wherever_its_calls_end)
{
    enum {
        EXTRA = 100
    };
    uint64_t seed = SEED;

    for (size_t round = 0; round < 200; round++) {
        const struct python_release *release = &releases[round % 5];
        const struct python_offsets *at = &release->offsets;
        AUTO_WORLD struct world *world = new_world(release, true);
        uint64_t thread = target_u64(&world->memory, THREAD_POINTER + 792);
        uint64_t link = thread + at->thread_frame;
        uint64_t frame = world->frames[DEPTH - 1];
        size_t codes[EXTRA];
        bool is_entry[EXTRA];

        for (size_t i = 0; i < EXTRA; i++) {
            codes[i] = random_next(&seed) % DEPTH;
            is_entry[i] = release->minor <= 10 || random_next(&seed) % 8 == 0;
            if (is_entry[i] && release->fence_owner)
                frame = new_frame(world, frame, 0, release->fence_owner);
            frame = new_frame(world, frame, world->codes[codes[i]],
                              is_entry[i] && !release->fence_owner);
        }
        if (release->has_cframe)
            link = target_u64(&world->memory, link) + at->cframe_frame;
        put(world, link, frame, 8);

        struct replay_progress progress = walk(world);

        assert_int_equal(progress.frames.len, DEPTH + EXTRA);
        for (size_t i = 0; i < EXTRA; i++) {
            const struct runtime_frame *walked = &progress.frames.items[EXTRA - 1 - i];

            assert_int_equal(name(world, walked), 'a' + codes[i]);
            assert_int_equal(walked->flags == RUNTIME_FRAME_IS_ENTRY, is_entry[i]);
        }
        free(progress.frames.items);
    }
}

/* The new call has no frame yet or has its first, and its fence leads nowhere, to a frame that is
 * not its caller's, or at last to its caller. */
TEST(a_call_of_3_12_counts_only_once_it_is_linked)
{
    const struct python_release *release = &releases[4];
    const struct python_offsets *at = &release->offsets;

    assert_int_equal(release->minor, 12);
    for (size_t round = 0; round < 5; round++) {
        AUTO_WORLD struct world *world = new_world(release, true);
        uint64_t link = target_u64(&world->memory, THREAD_POINTER + 792) + at->thread_frame;
        uint64_t callers[] = {2 * BASE, world->frames[2], world->frames[DEPTH - 1]};
        uint64_t fence = new_frame(world, callers[round / 2], 0, release->fence_owner);
        uint64_t frame =
            round == 0 || round == 2 ? fence : new_frame(world, fence, *world->codes, 0);
        uint64_t inner = allocate(world, 16);
        uint64_t outer = allocate(world, 16);
        bool is_linked = round == 4;

        put(world, outer + at->cframe_frame, world->frames[DEPTH - 1], 8);
        put(world, inner + at->cframe_previous, outer, 8);
        put(world, inner + at->cframe_frame, frame, 8);
        put(world, link, inner, 8);
        world->sampled_ip = BASE + 100;

        struct replay_progress progress = walk(world);

        assert_false(progress.is_broken);
        assert_int_equal(progress.frames.len, DEPTH + is_linked);
        assert_int_equal(name(world, progress.frames.items), is_linked ? 'a' : 'a' + DEPTH - 1);
        free(progress.frames.items);
    }
}

TEST(a_generator_that_has_lost_its_link_is_no_root)
{
    struct python_release later = free_threaded_release();
    AUTO_WORLD struct world *world = new_world(&releases[4], true);
    AUTO_WORLD struct world *later_world = new_world(&later, true);
    const struct python_offsets *at = &releases[4].offsets;
    uint64_t inner = allocate(world, 16);
    uint64_t outer = allocate(world, 16);

    put(world, outer + at->cframe_frame, world->frames[DEPTH - 1], 8);
    put(world, inner + at->cframe_previous, outer, 8);
    put(world, inner + at->cframe_frame, new_frame(world, 0, *world->codes, 0), 8);
    put(world, target_u64(&world->memory, THREAD_POINTER + 792) + at->thread_frame, inner, 8);
    put(later_world, later_world->frames[DEPTH - 1] + later.offsets.frame_previous, 0, 8);

    struct replay_progress resumed = walk(world);
    struct replay_progress cut = walk(later_world);

    assert_int_equal(resumed.frames.len, DEPTH + 1);
    assert_true(resumed.frames.items[0].flags & RUNTIME_FRAME_LACKS_CALLER);
    assert_int_equal(name(world, &resumed.frames.items[1]), 'a' + DEPTH - 1);
    assert_int_equal(cut.frames.len, 1);
    assert_true(cut.is_broken);
    free(resumed.frames.items);
    free(cut.frames.items);
}

TEST(a_circle_of_frames_that_are_not_shown_ends_the_walk_and_says_so)
{
    struct python_release release = free_threaded_release();
    const struct python_offsets *at = &release.offsets;
    AUTO_WORLD struct world *world = new_world(&release, true);
    uint64_t shim = world->codes[DEPTH - 1];

    put(world, shim + at->code_file, target_u64(&world->memory, shim + at->code_name), 8);
    put(world, shim + at->code_first_line, 0, 4);
    put(world, world->frames[DEPTH - 1] + at->frame_previous, world->frames[DEPTH - 1], 8);

    struct replay_progress progress = walk(world);

    assert_true(progress.is_broken);
    assert_int_equal(progress.frames.len, 0);
}

TEST(freed_and_replaced_code_has_no_name)
{
    FOR_EACH_RELEASE(release)
    {
        AUTO_WORLD struct world *world = new_world(release, true);
        struct replay_progress progress = walk(world);
        const struct runtime_frame *frames = progress.frames.items;
        uint64_t text = target_u64(&world->memory, frames[1].object + release->offsets.code_name);

        put(world, frames[0].object, BASE, 8);
        if (release->offsets.code_version)
            put(world, frames[1].object + release->offsets.code_version, 1, 4);
        else
            put(world, text + release->offsets.string_hash, 'z', 8);
        assert_int_equal(name(world, &frames[0]), 0);
        assert_int_equal(name(world, &frames[1]), 0);
        assert_int_equal(name(world, &frames[2]), 'a' + DEPTH - 3);
        free(progress.frames.items);
    }
}

TEST(any_character_tells_code_from_what_it_replaced)
{
    uint64_t seed = SEED;

    for (unsigned round = 0; round < 600; round++) {
        const struct python_release *release = &releases[round % 4];
        const struct python_offsets *at = &release->offsets;
        AUTO_WORLD struct world *world = new_world(release, true);
        bool is_ascii = round / 4 % 4 == 3;
        size_t width = 1U << round / 4 % 4 % 3;
        size_t len = 1 + random_next(&seed) % (round % 5 ? 40 : RUNTIME_TEXT_BYTES - 1);
        uint64_t string = new_object(world, "str", 4 * KIB);
        uint64_t text = string + (is_ascii ? at->string_ascii_data : at->string_wide_data);

        put(world, string + at->string_len, len, 8);
        put(world, string + at->string_hash, PYTHON_NO_HASH, 8);
        put(world, string + at->string_state,
            width << release->string_kind_bit | 1U << release->string_compact_bit |
                (size_t)is_ascii << release->string_ascii_bit,
            1);
        for (size_t i = 0; i < len + 8; i++)
            put(world, text + i * width, 'l', width);
        put(world, world->codes[DEPTH - 1] + (round % 7 < 3 ? at->code_name : at->code_file),
            string, 8);

        struct replay_progress old = walk(world);

        assert_int_equal(name(world, old.frames.items), 'l');
        put(world, text + random_next(&seed) % len * width, 'm', width);

        struct replay_progress new = walk(world);

        assert_int_equal(name(world, old.frames.items), 0);
        assert_int_not_equal(name(world, new.frames.items), 0);
        free(old.frames.items);
        free(new.frames.items);
    }
}

TEST(a_broken_link_or_a_circle_ends_the_walk_and_says_so)
{
    FOR_EACH_RELEASE(release)
    {
        AUTO_WORLD struct world *world = new_world(release, true);
        uint64_t link = world->frames[DEPTH - 2] + release->offsets.frame_previous;

        put(world, link, 2 * BASE, 8);

        struct replay_progress broken = walk(world);

        put(world, link, world->frames[DEPTH - 1], 8);

        struct replay_progress circle = walk(world);

        assert_true(broken.is_broken);
        assert_int_equal(broken.frames.len, 2);
        assert_true(circle.is_too_deep);
        free(broken.frames.items);
        free(circle.frames.items);
    }
}

TEST(garbage_is_read_within_bounds)
{
    uint64_t seed = SEED;
    size_t named = 0;
    size_t unnamed = 0;

    FOR_EACH_RELEASE(release)
    {
        for (size_t round = 0; round < 300; round++) {
            AUTO_WORLD struct world *world = new_world(release, round % 2);

            for (size_t i = 0; i < round * 2; i++) {
                uint64_t word = random_next(&seed);
                uint64_t values[] = {word, word % 300, BASE + word % world->used / 8 * 8};

                put(world, BASE + random_next(&seed) % world->used / 8 * 8, values[i % 3], 8);
            }

            struct replay_progress progress = walk(world);
            struct runtime_attachment again = {0};

            for (size_t i = 0; i < progress.frames.len && i < DEPTH; i++)
                *(name(world, &progress.frames.items[i]) ? &named : &unnamed) += 1;
            error_free(python_runtime.attach(&world->target, &again));
            python_runtime.forget(again.state);
            free(progress.frames.items);
        }
    }
    assert_true(named > 100 && unnamed > 100);
}

TEST(garbage_facts_are_used_within_bounds)
{
    uint64_t seed = SEED;

    for (size_t round = 0; round < 2000; round++) {
        struct python_release release =
            round % 6 < 5 ? releases[round % 6] : free_threaded_release();
        AUTO_WORLD struct world *world = new_world(&release, true);
        uint8_t *facts = (uint8_t *)world->file.facts;
        struct python_layout old;
        struct python_layout layout;

        memcpy(&old, world->attachment.layout, sizeof(old));
        layout = old;
        if (release.offsets.frame_globals)
            put_in_class(world, "C.l");
        for (size_t i = 0; i <= round % 7; i++)
            facts[random_next(&seed) % offsetof(struct python_build, loop)] =
                (uint8_t)random_next(&seed);

        AUTO_ERROR struct error *refusal =
            python_build_layout(python_build_of(&world->target), BASE, &layout);

        layout.interpreters = old.interpreters;
        layout.main_interpreter = old.main_interpreter;
        layout.state_slot = old.state_slot;
        memcpy(world->attachment.layout, &layout, sizeof(layout));

        struct replay_progress progress = walk(world);

        for (size_t i = 0; !refusal && i < progress.frames.len && i < DEPTH; i++)
            name(world, &progress.frames.items[i]);
        free(progress.frames.items);
    }
}

TEST(garbage_line_tables_are_read_within_bounds)
{
    uint64_t seed = SEED;

    for (unsigned round = 0; round < 30000; round++) {
        size_t len = 1 + random_next(&seed) % 40;
        AUTO_FREE uint8_t *table = xcalloc(len, 1);

        for (size_t i = 0; i < len; i++)
            table[i] = (uint8_t)random_next(&seed);
        assert_true(python_line_at(9 + round % 3, (struct span){table, len},
                                   (uint32_t)random_next(&seed), round % 500) <= INT32_MAX);
    }
}

TEST(offsets_beyond_the_walkers_reads_are_refused)
{
    struct python_build build = {.release = releases[0]};
    struct python_layout layout;

    build.release.offsets.frame_code = 4000;
    assert_fails(python_build_layout(&build, 0, &layout), "not laid out as those of 3.8");
}

TEST(a_process_is_early_before_it_has_a_thread_and_refused_if_that_is_no_thread)
{
    AUTO_WORLD struct world *world = new_world(releases, true);
    const struct python_offsets *at = &releases->offsets;
    uint64_t interpreter = target_u64(&world->memory, BASE + at->runtime_interpreters);

    assert_ok(python_runtime.attach(&world->target, &world->attachment));
    assert_true(world->attachment.is_early);
    put(world, interpreter + at->interpreter_threads, new_thread(world, BASE, 0, 0, 0), 8);
    assert_fails(python_runtime.attach(&world->target, &world->attachment), "not laid out");
}

TEST(a_member_that_has_moved_is_refused_by_name)
{
    static const struct {
        size_t at;
        const char *words;
    } moves[] = {
#define MOVE(name, words) {offsetof(struct python_offsets, name), words}
        MOVE(code_file, "co_filename"),      MOVE(code_name, "name`"),
        MOVE(code_lines, "`co_l"),           MOVE(code_first_line, "co_firstlineno"),
        MOVE(type_name, "was not found"),    MOVE(string_wide_data, "`str` objects"),
        MOVE(bytes_data, "`bytes` objects"),
#undef MOVE
    };

    FOR_EACH_RELEASE(release)
    {
        for (size_t i = 0; i < ARRAY_LEN(moves); i++) {
            AUTO_WORLD struct world *world = new_world(release, false);
            struct python_build *build = (struct python_build *)world->file.facts;

            ((uint16_t *)&build->release.offsets)[moves[i].at / sizeof(uint16_t)] += 8;
            renew_limits(world);
            assert_fails(python_runtime.attach(&world->target, &world->attachment), moves[i].words);
        }
    }
}

TEST(a_frame_of_another_size_is_refused)
{
    FOR_EACH_RELEASE(release)
    {
        AUTO_WORLD struct world *world = new_world(release, false);

        ((struct python_build *)world->file.facts)->release.frame_object_bytes += 8;
        renew_limits(world);
        assert_fails(python_runtime.attach(&world->target, &world->attachment), "`frame` objects");
    }
}

TEST(a_text_that_belies_its_head_is_no_name)
{
    AUTO_WORLD struct world *world = new_world(releases, true);
    struct replay_progress progress = walk(world);
    const struct runtime_frame *frame = progress.frames.items;
    uint64_t text = target_u64(&world->memory, frame->object + releases->offsets.code_name);

    put(world, text + releases->offsets.string_len, 3, 8);
    assert_int_equal(name(world, frame), 0);
    free(progress.frames.items);
}

TEST(any_byte_of_the_workers_reply_is_a_flag)
{
    struct python_build build = {.release = releases[0]};
    struct python_layout layout;

    memset(&build.release.has_cframe, 0x98, 1);
    assert_ok(python_build_layout(&build, 0, &layout));
    assert_int_equal(layout.has_cframe, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_the_gil_either_count_keeps_code_alive),
        cmocka_unit_test(a_line_comes_from_the_copy_of_the_bytecode_that_holds_the_instruction),
        cmocka_unit_test(a_deep_stack_keeps_its_names_and_entries_wherever_its_calls_end),
        cmocka_unit_test(a_call_of_3_12_counts_only_once_it_is_linked),
        cmocka_unit_test(a_generator_that_has_lost_its_link_is_no_root),
        cmocka_unit_test(a_circle_of_frames_that_are_not_shown_ends_the_walk_and_says_so),
        cmocka_unit_test(garbage_facts_are_used_within_bounds),
        cmocka_unit_test(a_member_that_has_moved_is_refused_by_name),
        cmocka_unit_test(a_frame_of_another_size_is_refused),
        cmocka_unit_test(a_text_that_belies_its_head_is_no_name),
        cmocka_unit_test(any_byte_of_the_workers_reply_is_a_flag),
        cmocka_unit_test(finds_the_sampled_thread_by_its_slot_or_in_the_list),
        cmocka_unit_test(freed_and_replaced_code_has_no_name),
        cmocka_unit_test(any_character_tells_code_from_what_it_replaced),
        cmocka_unit_test(a_broken_link_or_a_circle_ends_the_walk_and_says_so),
        cmocka_unit_test(garbage_is_read_within_bounds),
        cmocka_unit_test(garbage_line_tables_are_read_within_bounds),
        cmocka_unit_test(offsets_beyond_the_walkers_reads_are_refused),
        cmocka_unit_test(
            a_process_is_early_before_it_has_a_thread_and_refused_if_that_is_no_thread),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "checks.h"
#include "hotspot_home.h"

#include "runtime/hotspot/walk.h"

#define INTERPRETER MEMORY_START
#define COLLECTOR (MEMORY_START + 0x1000)
#define REFERENCE (MEMORY_START + 0x1100)
#define STALE_BITS (MEMORY_START + 0x1200)
#define CONTINUATION (MEMORY_START + 0x2000)
#define NEWER (MEMORY_START + 0x3000)
#define OLDER (MEMORY_START + 0x8000)
#define CHUNK_CLASS 0x1234
#define FRAME_WORDS 12
#define FRAMES 50 /* in each chunk, and more than one read takes */

/* Interpreted frames, whose methods are numbered from `first`. */
static void put_chunk(struct walk_home *home, uint64_t chunk, uint64_t parent, uint64_t first)
{
    uint64_t sp = chunk + 32 + 16;

    put_word(home, chunk + 8, CHUNK_CLASS);
    put_word(home, chunk + 16, parent);
    put_word(home, chunk + 24, 2 | (2ULL + FRAMES * FRAME_WORDS) << 32);
    for (uint64_t i = 0; i < FRAMES; i++, sp += 8ULL * FRAME_WORDS) {
        uint64_t fp = sp + 8ULL * (FRAME_WORDS - 2);

        put_word(home, sp - 8, INTERPRETER + 8);
        put_word(home, sp - 16, FRAME_WORDS);
        put_word(home, fp - INTERPRETER_CALLER_SP, 2);
        put_word(home, fp - INTERPRETER_METHOD, first + i);
        put_word(home, fp - X86_INTERPRETER_BCP + 8, 1);
    }
}

static struct walk_home *new_home(void)
{
    struct walk_home *home = xcalloc(1, sizeof(*home));

    home->layout = (struct hotspot_layout){
        .code_cache = {INTERPRETER, 0x1000},
        .interpreter = {INTERPRETER, 0x1000},
        .method_entries = {INTERPRETER + 0x800, 0x100},
        .interpreter_bcp = X86_INTERPRETER_BCP,
        .chunks = {.collector = COLLECTOR,
                   .collections_at = 16,
                   .reference_bytes = 8,
                   .class_at = 8,
                   .class_bits = CHUNK_CLASS,
                   .class_mask = UINT32_MAX,
                   .tail_at = 16,
                   .parent_at = 16,
                   .sp_at = 24,
                   .bottom_at = 28,
                   .frames_at = 32},
    };
    put_word(home, REFERENCE, CONTINUATION);
    put_word(home, CONTINUATION + 16, NEWER);
    put_chunk(home, NEWER, OLDER, 0);
    put_chunk(home, OLDER, 0, FRAMES);
    return home;
}

/* Returns whether the walk was whole. Whatever frames it gave have to be the true ones. */
static bool walk(struct walk_home *home)
{
    bool is_whole = hotspot_walk_chunks(home, REFERENCE);

    if (hotspot_chunk_walk(home)->has_frame)
        hotspot_push_held(home, 0);
    for (size_t i = 0; i < home->frame_count; i++)
        assert_int_equal(home->frames[i].object, i);
    assert_true(!is_whole || home->frame_count == 2ULL * FRAMES);
    return is_whole;
}

static size_t collection_at;

/* Another thread's chunks come to lie where ours were. */
static void reuse_the_chunks(struct walk_home *home)
{
    put_chunk(home, NEWER, OLDER, 1000);
    put_chunk(home, OLDER, 0, 2000);
}

static void begin_collection(struct walk_home *home)
{
    if (home->read_count == collection_at) {
        put_word(home, COLLECTOR, true);
        reuse_the_chunks(home);
    }
}

static void collect_at_once(struct walk_home *home)
{
    if (home->read_count == collection_at) {
        put_word(home, COLLECTOR + 16, 1);
        reuse_the_chunks(home);
    }
}

TEST(a_collection_before_any_read_mixes_no_frames)
{
    AUTO_FREE struct walk_home *quiet = new_home();

    assert_true(walk(quiet));
    /* One that ends before the first read is of no concern. */
    for (collection_at = 2; collection_at <= quiet->read_count; collection_at++) {
        AUTO_FREE struct walk_home *under_way = new_home();
        AUTO_FREE struct walk_home *over = new_home();

        under_way->before_read = begin_collection;
        over->before_read = collect_at_once;
        assert_false(walk(under_way));
        assert_false(walk(over));
    }
}

TEST(a_chunk_that_has_moved_is_not_read)
{
    AUTO_FREE struct walk_home *forwarded = new_home();
    AUTO_FREE struct walk_home *stale = new_home();

    put_word(forwarded, OLDER, MARK_IS_FORWARDED);
    stale->layout.chunks.stale_bits = STALE_BITS;
    put_word(stale, STALE_BITS, OLDER & ~NEWER);
    assert_false(walk(forwarded));
    assert_false(walk(stale));
    assert_int_equal(forwarded->frame_count, FRAMES);
    assert_int_equal(stale->frame_count, FRAMES);
}

TEST(the_chunks_of_a_thread_that_is_yielding_are_not_read)
{
    AUTO_FREE struct walk_home *home = new_home();

    hotspot_note_native_frame(home, sizeof(struct frame_record));
    assert_false(walk(home));
    assert_int_equal(home->frame_count, 0);
}

TEST(a_walk_through_damaged_chunks_ends)
{
    uint64_t seed = 1;

    for (int round = 0; round < 2000; round++) {
        AUTO_FREE struct walk_home *home = new_home();

        put_word(home, OLDER + 16, round % 2 ? NEWER : 0);
        for (int i = 0; i < round % 8; i++) {
            uint64_t word = random_next(&seed);

            put_word(home, NEWER + random_next(&seed) % 64 * 8, word >> word % 64);
        }
        hotspot_walk_chunks(home, REFERENCE);
        assert_true(home->read_count < 16ULL * RUNTIME_MAX_FRAMES);
    }
}

TEST(a_stack_of_return_barriers_is_not_followed_to_its_end)
{
    AUTO_FREE struct walk_home *home = new_home();
    uint64_t entry = MEMORY_START + 0xf000;

    put_word(home, entry + ENTRY_CONTINUATION, CONTINUATION);
    put_word(home, entry + ENTRY_BYTES + 8, INTERPRETER + 8);
    for (int sample = 0; sample < 2; sample++) {
        walker_begin(home);
        for (int i = 0; i <= MAX_RETURN_BARRIERS; i++) {
            struct frame_registers registers = {.sp = entry};
            struct runtime_frame frame = {.kind = HOTSPOT_STUB};

            assert_int_equal(hotspot_step_return_barrier(home, &registers, &frame),
                             i < MAX_RETURN_BARRIERS);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_collection_before_any_read_mixes_no_frames),
        cmocka_unit_test(a_chunk_that_has_moved_is_not_read),
        cmocka_unit_test(the_chunks_of_a_thread_that_is_yielding_are_not_read),
        cmocka_unit_test(a_walk_through_damaged_chunks_ends),
        cmocka_unit_test(a_stack_of_return_barriers_is_not_followed_to_its_end),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

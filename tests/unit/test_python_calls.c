/* Matching CPython's frames to the native calls of its loop. */
#include "checks.h"

#include "runtime/python/calls.h"
#include "runtime/python/layout.h"

#define BIAS 0x7000
#define GREENLET 0x900
#define MAX_LEN 16
#define UNSURE (-2)

enum {
    CUT,
    WHOLE
};

static const char *path_at(const void *context, uint64_t address)
{
    (void)context;
    return address == BIAS + GREENLET ? "/lib/_greenlet.cpython-311.so" : "/greenlet.d/python3";
}

static uint64_t address_of(char native)
{
    static const uint64_t addresses[] = {0x2ff, 0x100, 0x1f, GREENLET, 0x300};
    static const char codes[] = "LSCG.";

    return BIAS + addresses[strchr(codes, native) - codes];
}

static struct runtime_frame frame_of(char code)
{
    if (code == '|' || (code >= '1' && code <= '9'))
        return (struct runtime_frame){.object = code == '|' ? 0 : (uint64_t)code,
                                      .kind = PYTHON_KIND_CALL};
    return (struct runtime_frame){.object = (uint64_t)code,
                                  .flags = code < 'a' ? RUNTIME_FRAME_IS_ENTRY : 0};
}

/* All run from the leaf. In `native`, L is the loop, S its start, C its cold part, G the greenlet
 * module and a dot other code. In `frames`, a capital ends a run, a bar is a call with no frames,
 * and a digit is an anchor. `anchor_depth` may be -1, or UNSURE. The result has both merged, and a
 * question mark for each gap. */
static void place(const char *native, bool is_whole, const char *frames, int anchor_depth,
                  unsigned minor, char *merged)
{
    const struct loop_code loop = {{{0x100, 0x300}, {0x10, 0x20}}};
    uint64_t addresses[MAX_LEN];
    bool is_hidden[MAX_LEN] = {0};
    struct runtime_frame placed[MAX_LEN];
    struct runtime_stack stack = {addresses, is_hidden, strlen(native), is_whole,
                                  placed,    0,         path_at,        NULL};
    size_t next = 0;

    for (size_t i = 0; native[i]; i++)
        addresses[i] = address_of(native[i]);
    for (const char *code = frames; *code; code++)
        placed[stack.frame_count++] = frame_of(*code);
    if (anchor_depth >= 0)
        placed[stack.frame_count++] = (struct runtime_frame){
            .kind = PYTHON_KIND_PAST_ANCHOR, .native_depth = (uint16_t)(anchor_depth + 1)};
    if (anchor_depth == UNSURE)
        placed[stack.frame_count++] =
            (struct runtime_frame){.object = 1, .kind = PYTHON_KIND_PAST_ANCHOR};
    python_place(&loop, BIAS, minor, &stack);
    for (size_t depth = 0; depth < stack.native_count; depth++) {
        while (next < stack.frame_count && placed[next].native_depth == depth)
            *merged++ = (char)placed[next++].object;
        *merged++ = native[depth];
    }
    if (next < stack.frame_count || (is_whole && !stack.is_whole))
        *merged++ = '?';
    for (; next < stack.frame_count; next++) {
        assert_int_equal(placed[next].native_depth, RUNTIME_DEPTH_UNKNOWN);
        *merged++ = placed[next].object ? (char)placed[next].object : '0';
        if (placed[next].flags & RUNTIME_FRAME_LACKS_CALLER)
            *merged++ = '?';
    }
    *merged = '\0';
}

static void assert_merged(const char *native, bool is_whole, const char *frames, int anchor_depth,
                          const char *expected)
{
    char merged[4 * MAX_LEN];

    place(native, is_whole, frames, anchor_depth, anchor_depth >= 0 ? 11 : 10, merged);
    assert_string_equal(merged, expected);
}

TEST(each_run_goes_to_its_call)
{
    assert_merged(".C..L.", WHOLE, "aBcdE", -1, ".aBC..cdEL.");
    assert_merged("L.L.L.", WHOLE, "A|B", 0, "AL.L.BL.");
}

TEST(a_half_made_call_gets_no_frames)
{
    assert_merged("L.L.L.", WHOLE, "AbD", -1, "L.AL.bDL.");
    assert_merged("L.L.L", CUT, "AbD", 2, "L.AL.bDL");
    assert_merged("L.L.L", CUT, "AbD", 0, "AL.bDL.L");
    assert_merged("S.L.", WHOLE, "abD", 0, "aS.bDL.");
}

TEST(runs_and_calls_that_do_not_tally_have_no_places)
{
    assert_merged("....", WHOLE, "AB", -1, "....?AB");
    assert_merged("..L.L.", WHOLE, "ABD", -1, "..L.L.?ABD");
    assert_merged("..L.L.", WHOLE, "A", -1, "..L.L.?A");
    assert_merged("L.L.L.", WHOLE, "A", -1, "L.L.L.?A");
    assert_merged("..L.", WHOLE, "A", 1, "..L.?A");
}

TEST(frames_that_do_not_tally_while_a_call_is_linked_lose_their_names)
{
    assert_merged("S.L.", WHOLE, "ABD", 0, "S.L.?0");
}

TEST(a_cut_stack_is_matched_from_its_leaf_only_where_that_is_certain)
{
    assert_merged("..L.", CUT, "aBDE", -1, "..aBL.?DE");
    assert_merged("L.L.", CUT, "ABD", -1, "L.L.?ABD");
    assert_merged("L.L.", CUT, "ABD", 0, "AL.BL.?D");
}

TEST(a_half_made_call_of_3_8_may_be_one_frame_further_from_the_leaf)
{
    char merged[4 * MAX_LEN];

    place("..L.L.", CUT, "AB", -1, 8, merged);
    assert_string_equal(merged, "..L.L.?AB");
    place("..L.L.", WHOLE, "A", -1, 8, merged);
    assert_string_equal(merged, "..L.AL.");
}

TEST(an_anchor_in_doubt_leaves_only_the_count_from_the_root)
{
    assert_merged("..L.", CUT, "AB", UNSURE, "..L.?AB");
    assert_merged("..L.L.", WHOLE, "AB", UNSURE, "..AL.BL.");
}

TEST(a_greenlet_ends_at_the_switch_that_started_it)
{
    assert_merged("L.GGGG.L.GG.L.", WHOLE, "aB", -1, "aBL.GGG");
    assert_merged("L.L.GG.L.", WHOLE, "aB", -1, "L.aBL.GG");
    assert_merged("..L.G.", CUT, "aB", 2, "..aBL.G");
}

TEST(a_greenlet_whose_frames_have_no_place_is_cut_at_the_first_switch)
{
    assert_merged("..GGG.L.", WHOLE, "", -1, "..GGG?");
    assert_merged("L.GG.L.", WHOLE, "", -1, "L.GG?");
    assert_merged("GG..GG.L.", WHOLE, "", -1, "GG?");
    assert_merged("..G...", CUT, "", -1, "..G");
    assert_merged("..L.GG.L.", WHOLE, "ABD", -1, "..L.GG?ABD");
    assert_merged("..G...", WHOLE, "", -1, "..G...");
    assert_merged(".GG.L.G.", WHOLE, "aB", 4, ".GG?aB");

    /* `throw` adds a run, which must not go to the call of another greenlet. */
    assert_merged("..L.G.L.", WHOLE, "AB", -1, "..L.G?AB");
}

TEST(the_states_of_several_interpreters_go_by_their_anchors)
{
    assert_merged("L.L.L.L.", WHOLE, "bD2A14E3", 0, "AL.bDL.EL.L.");
    assert_merged("L.L.", WHOLE, "A2B1", -1, "L.L.?A?B");
    assert_merged("L.L.", WHOLE, "AB1", -1, "AL.BL.");
}

TEST(every_frame_is_kept_in_order_of_depth)
{
    uint64_t seed = 0x5eed;

    for (int round = 0; round < 20000; round++) {
        char native[MAX_LEN] = "", frames[MAX_LEN] = "", merged[4 * MAX_LEN];
        size_t walked = 0, shown = 0;

        for (size_t i = 0, len = random_next(&seed) % MAX_LEN; i < len; i++)
            native[i] = "LLCG..."[random_next(&seed) % 7];
        for (size_t i = 0, len = random_next(&seed) % MAX_LEN; i < len; i++) {
            frames[i] = "aaAA|12"[random_next(&seed) % 7];
            walked += (frames[i] | 0x20) == 'a';
        }
        place(native, round % 2, frames, (int)(random_next(&seed) % 6) - 1, 8 + round % 5, merged);
        for (const char *code = merged; *code; code++)
            shown += (*code | 0x20) == 'a';
        assert_int_equal(shown, walked);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_half_made_call_of_3_8_may_be_one_frame_further_from_the_leaf),
        cmocka_unit_test(an_anchor_in_doubt_leaves_only_the_count_from_the_root),
        cmocka_unit_test(each_run_goes_to_its_call),
        cmocka_unit_test(a_half_made_call_gets_no_frames),
        cmocka_unit_test(runs_and_calls_that_do_not_tally_have_no_places),
        cmocka_unit_test(frames_that_do_not_tally_while_a_call_is_linked_lose_their_names),
        cmocka_unit_test(a_cut_stack_is_matched_from_its_leaf_only_where_that_is_certain),
        cmocka_unit_test(a_greenlet_ends_at_the_switch_that_started_it),
        cmocka_unit_test(a_greenlet_whose_frames_have_no_place_is_cut_at_the_first_switch),
        cmocka_unit_test(the_states_of_several_interpreters_go_by_their_anchors),
        cmocka_unit_test(every_frame_is_kept_in_order_of_depth),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

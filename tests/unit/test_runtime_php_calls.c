/* A stack is written innermost first, with a letter for each frame.
 *
 * Native: L the loop, C zend_call_function, F a function that frees, S a fiber switch, . any other.
 * PHP: u a user function, E one that ends its run, R the same with its call in the loop's register,
 * w a generator that waits, i an internal function, c one that C code called. */
#include "checks.h"

#include "runtime/php/calls.h"

#define MAX_FRAMES 10

static struct php_build build_of_letters(void)
{
    return (struct php_build){
        .layout.loop_callers = {{'C', 1}},
        .loop.ranges = {{'L', 'L' + 1}},
        .call_function.ranges = {{'C', 'C' + 1}},
        .freers = {{'F', 1}},
        .switchers = {{'S', 1}},
    };
}

/* Gives each PHP frame's depth as a digit, or as ? where it has none. */
static void place(const char *native, const char *php, bool is_whole, char out[MAX_FRAMES + 1])
{
    static const uint8_t flags[UINT8_MAX] = {
        ['E'] = RUNTIME_FRAME_IS_ENTRY,
        ['R'] = RUNTIME_FRAME_IS_ENTRY | PHP_FRAME_IS_IN_REGISTER,
        ['w'] = PHP_FRAME_WAITS,
        ['i'] = PHP_FRAME_IS_INTERNAL,
        ['c'] = PHP_FRAME_IS_INTERNAL | PHP_FRAME_IS_CALLED_BY_C,
    };
    struct php_build build = build_of_letters();
    uint64_t addresses[MAX_FRAMES];
    bool is_hidden[MAX_FRAMES] = {0};
    struct runtime_frame frames[MAX_FRAMES];
    struct runtime_stack stack = {.native = addresses,
                                  .is_hidden = is_hidden,
                                  .native_count = strlen(native),
                                  .is_whole = is_whole,
                                  .frames = frames,
                                  .frame_count = strlen(php)};

    for (size_t i = 0; native[i]; i++)
        addresses[i] = (uint8_t)native[i];
    for (size_t i = 0; php[i]; i++)
        frames[i] = (struct runtime_frame){.flags = flags[(uint8_t)php[i]]};
    php_calls_place(&build, 0, &stack);
    memset(out, 0, MAX_FRAMES + 1);
    for (size_t i = 0; php[i]; i++)
        out[i] = frames[i].native_depth == RUNTIME_DEPTH_UNKNOWN
                     ? '?'
                     : (char)('0' + frames[i].native_depth);
}

TEST(a_frame_has_its_place_or_none)
{
    static const struct {
        const char *native;
        const char *php;
        bool is_whole;
        const char *depths;
    } cases[] = {
        {".C.L.", "ciuE", true, "1333"}, /* array_map('trim') */
        {"L..L.", "EwwE", true, "0003"}, /* yield from */
        {".C.L.", "EiE", true, "133"},   /* a callback whose loop has not started */
        {"LC.L.", "iE", true, "33"},     /* one whose loop has not ended */
        {"LCFLC.L", "RiE", true, "066"}, /* a destructor, as that callback's variables go */
        {"LCFLC.L", "EiE", true, "???"}, /* the same, or the destructor's own end */
        {".CFLC.L", "EiE", true, "???"}, /* that destructor's start, or the callback's work */
        {"..L.", "EE", true, "??"},      /* a loop that the native walk skipped */
        {".C.C.L", "ciE", true, "???"},  /* either may be the caller */
        {"S.L.", "iE", true, "??"},      /* perhaps another fiber's frames */
        {"LC.", "RiE", false, "0??"},    /* a cut stack */
        {".LC.L", "iE", false, "??"},    /* in which either loop may be the one */
    };
    char depths[MAX_FRAMES + 1];

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        place(cases[i].native, cases[i].php, cases[i].is_whole, depths);
        assert_string_equal(depths, cases[i].depths);
    }
}

static void random_letters(uint64_t *seed, const char *letters, char out[MAX_FRAMES + 1])
{
    size_t len = 1 + random_next(seed) % MAX_FRAMES;

    for (size_t i = 0; i < len; i++)
        out[i] = letters[random_next(seed) % strlen(letters)];
    out[len] = '\0';
}

TEST(depths_never_fall_and_are_those_of_the_loop_or_its_caller)
{
    uint64_t seed = 14;
    size_t placed = 0;

    for (int round = 0; round < 50000; round++) {
        char native[MAX_FRAMES + 1];
        char php[MAX_FRAMES + 1];
        char depths[MAX_FRAMES + 1];

        random_letters(&seed, "LLCCF...", native);
        random_letters(&seed, "uuERwic", php);
        place(native, php, round % 2, depths);
        for (size_t i = 0; depths[i]; i++) {
            assert_true(!i || depths[i] >= depths[i - 1]); /* ? sorts after the digits */
            if (depths[i] == '?')
                continue;
            placed++;
            assert_in_range(depths[i] - '0', 0, strlen(native) - 1);
            assert_non_null(strchr("LC", native[depths[i] - '0']));
        }
    }
    assert_true(placed > 5000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_frame_has_its_place_or_none),
        cmocka_unit_test(depths_never_fall_and_are_those_of_the_loop_or_its_caller),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

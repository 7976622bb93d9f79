#include <regex.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/pattern.h"
#include "checks.h"

static char *random_text(uint64_t *seed, const char *const *words, size_t count, size_t max_words)
{
    struct bytes text = {0};

    for (size_t left = random_next(seed) % (max_words + 1); left; left--) {
        const char *word = words[random_next(seed) % count];

        VEC_APPEND(&text, word, strlen(word));
    }
    VEC_PUSH(&text, 0);
    return (char *)text.items;
}

static bool matches(const char *text, const char *name)
{
    struct pattern *pattern = NULL;

    assert_ok(pattern_compile(text, &pattern));

    bool result = pattern_matches(pattern, name);

    assert_ok(pattern_check(pattern));
    pattern_free(pattern);
    return result;
}

/* glibc forgets an anchor in the copies that it makes of a repeated group: (^a){2} matches "aa". */
static bool glibc_may_be_wrong(const char *text)
{
    return (strstr(text, ")+") || strstr(text, "){") || strstr(text, ")?") || strstr(text, ")*")) &&
           strpbrk(text, "^$<>bB`'");
}

TEST(whatever_regcomp_takes_matches_the_same_names)
{
    static const char *const tokens[] = {
        "a",   "a",   "c",   "d",   "_",    " ",     "-",         ":",     "é",     "\xff", ".",
        "*",   "+",   "?",   "{2}", "{,2}", "{1,}",  "{,}",       "{0,1}", "{",     "}",    "(",
        "(",   ")",   ")",   "|",   "^",    "$",     "[",         "[",     "[^",    "]",    "]",
        "\\",  "\\<", "\\>", "\\b", "\\B",  "\\w",   "\\W",       "\\s",   "\\S",   "\\`",  "\\'",
        "\\d", "\\Q", "#",   "a-d", "=",    "[.-.]", "[:alpha:]", "[=a=]", "[.].]", "1",
    };
    static const char *const letters[] = {"a",  "a", "c",    "d", "w", "Q", "1", "_",
                                          " ",  "-", ":",    ".", "]", "[", "}", ")",
                                          "\\", "é", "\xff", "^", "#", "\t"};
    uint64_t seed = 1;
    size_t compared = 0, matched = 0;

    for (int round = 0; round < 30000; round++) {
        AUTO_FREE char *text = random_text(&seed, tokens, ARRAY_LEN(tokens), 7);
        struct pattern *pattern = NULL;
        regex_t theirs;

        if (glibc_may_be_wrong(text) || regcomp(&theirs, text, REG_EXTENDED | REG_NOSUB))
            continue;

        AUTO_ERROR struct error *error = pattern_compile(text, &pattern);

        if (error)
            fail_msg("%s: %s", text, error->message);
        for (int i = 0; i < 20; i++, compared++) {
            AUTO_FREE char *name = random_text(&seed, letters, ARRAY_LEN(letters), 6);
            bool expected = !regexec(&theirs, name, 0, NULL, 0);

            if (pattern_matches(pattern, name) != expected)
                fail_msg("'%s' should %smatch '%s'", text, expected ? "" : "not ", name);
            matched += expected;
        }
        pattern_free(pattern);
        regfree(&theirs);
    }
    assert_in_range(matched, compared / 10, compared / 2);
}

TEST(perls_syntax_has_its_posix_meaning_or_is_refused)
{
    struct pattern *pattern = NULL;

    assert_true(matches("^a+?b", "b"));
    assert_true(matches("^a*+a", "aa"));
    assert_true(matches("[\\w]", "\\"));
    assert_false(matches("\\d", "1"));
    assert_false(matches("a$", "a\n"));
    assert_true(matches("a.b", "a\nb"));
    assert_true(matches("(a)\\10", "aa0"));
    assert_fails(pattern_compile("(?i)a", &pattern), "? follows nothing");
    assert_fails(pattern_compile("(*LIMIT_MATCH=1)a", &pattern), "* follows nothing");
    assert_fails(pattern_compile("a{1,2,3}", &pattern), "expected counts");
    assert_fails(pattern_compile("a{1", &pattern), "expected counts");
    assert_fails(pattern_compile("a\\", &pattern), "ends in a backslash");
    assert_fails(pattern_compile("[a", &pattern), "not a regular expression");
}

TEST(patterns_that_defeat_backtracking_get_the_right_answer)
{
    static char name[64 * KIB];

    memset(name, 'a', sizeof(name) - 3);
    memcpy(name + sizeof(name) - 3, "-b", 3);
    assert_false(matches("(a+)+b", name));
    assert_false(matches("(a*|c)*b.", name));
    assert_false(matches("a.*a.*a.*a\\<b", name));
    assert_true(matches("(a|aa)+b|\\<b$", name));
}

static uint64_t cost_of_misses_ns(const char *text, const char *name)
{
    uint64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);

    for (int i = 0; i < 500; i++)
        assert_false(matches(text, name));
    return clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
}

/* Backtracking takes over a hundred times as long. */
TEST(a_leading_wildcard_costs_little_more_than_none)
{
    char name[400] = "";

    memset(name, 'c', sizeof(name) - 1);
    assert_true(cost_of_misses_ns(".*malloc.*", name) < 10 * cost_of_misses_ns("malloc", name));
}

TEST(a_match_that_passes_the_limits_is_an_error)
{
    struct pattern *pattern = NULL;

    assert_ok(pattern_compile("(a+)+\\1b", &pattern));
    assert_false(pattern_matches(pattern, "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa-b"));
    assert_fails(pattern_check(pattern), "too complex to match");
    pattern_free(pattern);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whatever_regcomp_takes_matches_the_same_names),
        cmocka_unit_test(perls_syntax_has_its_posix_meaning_or_is_refused),
        cmocka_unit_test(patterns_that_defeat_backtracking_get_the_right_answer),
        cmocka_unit_test(a_leading_wildcard_costs_little_more_than_none),
        cmocka_unit_test(a_match_that_passes_the_limits_is_an_error),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

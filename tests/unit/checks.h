/* cmocka, with what tests of errors, files and random inputs share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"

#define TEST(name) static void name(void **state __attribute__((unused)))

/* The test runs with a new, empty folder as its working directory. */
#define IN_SCRATCH(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_remove)

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        AUTO_ERROR struct error *error_ = (call);                                                  \
        assert_string_equal(error_ ? error_->message : "", "");                                    \
    } while (0)

#define assert_fails(call, cause)                                                                  \
    do {                                                                                           \
        AUTO_ERROR struct error *error_ = (call);                                                  \
        if (!error_ || !strstr(error_->message, cause))                                            \
            fail_msg("expected \"%s\", got \"%s\"", cause, error_ ? error_->message : "");         \
    } while (0)

/* `*seed` is never 0. */
static inline uint64_t random_next(uint64_t *seed)
{
    *seed ^= *seed << 13;
    *seed ^= *seed >> 7;
    *seed ^= *seed << 17;
    return *seed;
}

static inline int scratch_enter(void **state)
{
    *state = xstrdup("/tmp/cbpfprof-test-XXXXXX");
    return mkdtemp(*state) ? chdir(*state) : -1;
}

static inline int scratch_remove_entry(const char *path, const struct stat *status, int type,
                                       struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static inline int scratch_remove(void **state)
{
    AUTO_FREE char *folder = *state;

    return chdir("/") ? -1 : nftw(folder, scratch_remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

#define assert_file_holds(path, text)                                                              \
    do {                                                                                           \
        AUTO_BYTES struct bytes content_ = {0};                                                    \
        assert_ok(file_read(path, 64 * MIB, &content_));                                           \
        assert_string_equal((const char *)content_.items, text);                                   \
    } while (0)

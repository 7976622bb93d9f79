/* What every fuzz target shares. docs/testing.md says how they are run. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/error.h"

/* Each target defines these two. The second calls seed_write. */
void fuzz_one(struct span input);
void fuzz_make_seeds(void);

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
#define REQUIRE_OK(call)                                                                           \
    do {                                                                                           \
        struct error *unexpected_ = (call);                                                        \
        if (unexpected_)                                                                           \
            fuzz_fail(__FILE__, __LINE__, unexpected_->message);                                   \
    } while (0)

__attribute__((noreturn)) static inline void fuzz_fail(const char *file, int line, const char *what)
{
    fprintf(stderr, "SUMMARY: %s:%d: %s\n", file, line, what);
    abort();
}

/* Frees `error`, and returns whether there was none. */
static inline bool fuzz_succeeds(struct error *error)
{
    if (!error)
        return true;
    REQUIRE(strlen(error->message) > 0);
    error_free(error);
    return false;
}

static inline struct span fuzz_span(const char *text)
{
    return (struct span){(const uint8_t *)text, strlen(text)};
}

/* Takes the first byte off `input`, as a number below `count`. */
unsigned fuzz_choose(struct span *input, unsigned count);

/* A copy that ends in NUL. Caller frees. */
char *fuzz_text(struct span input);

/* Takes off `input` what comes before the next form feed. Caller frees. */
char *fuzz_next_text(struct span *input);

/* Makes `content` all that the file holds. */
void fuzz_fill(int fd, struct span content);

/* The one file in memory, which then holds `content`. Both the descriptor and its path are kept. */
int fuzz_file(struct span content);
const char *fuzz_file_path(void);

/* A folder of this process's own. */
const char *fuzz_scratch(void);

/* Writes a file below that folder, and makes the folders between. */
void fuzz_scratch_write(const char *name, struct span content);

void seed_write(struct span seed);
void seed_write_choice(unsigned choice, struct span rest);

/* Calls `take` for each file that `pattern` matches among those that fixtures.sh has made. */
void seed_each_fixture(const char *pattern, void (*take)(const char *path, struct span content));

/* The functions of a file or of the kernel, as a worker lists them and its parent reads them.
 *
 * Request: a 32-bit function_filter, and its text.
 * Reply:   a byte of function_list_flags; then for each function the members of listed_function. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"
#include "base/pattern.h"

enum function_filter {
    FUNCTIONS_MATCHING, /* a regular expression, or "" for all; no cold parts */
    FUNCTIONS_NAMED,    /* those that function_naming accepts */
};

enum function_flag {
    FUNCTION_IS_IFUNC = 1, /* the code only chooses an implementation */
    FUNCTION_IS_OLD_VERSION = 2,
    FUNCTION_IS_GO = 4,
    FUNCTION_HAS_GO_ABI = 8,
    FUNCTION_IS_DELETING_DESTRUCTOR = 16,
    FUNCTION_IS_UNIFIED_VARIANT = 32,
    FUNCTION_IS_GO_WRAPPER = 64, /* the compiler made it, perhaps under its callee's name */
};

enum function_list_flag {
    FUNCTION_LIST_IS_CUT = 1,
    FUNCTION_LIST_IS_STRIPPED = 2,     /* only exported functions are known */
    FUNCTION_LIST_NAME_IS_INLINED = 4, /* none is so named, but debug information has inlined one */
};

struct listed_function {
    /* In the file; the kernel's is an address, or 0 where those are hidden. With FUNCTIONS_NAMED
     * it is the place to probe, past Go's stack check. */
    uint64_t offset;
    uint32_t flags;
    uint32_t clone_kinds;
    const char *symbol;    /* without its version */
    const char *version;   /* or "" */
    const char *name;      /* as in a profile */
    const char *signature; /* with C++'s parameters */
};

struct function_list {
    unsigned flags;
    struct bytes reply;
    VEC(struct listed_function) functions; /* by signature, then offset; strings are in `reply` */
};

/* How well a word names a function, the best last. */
enum function_naming {
    NAMING_NONE,
    NAMING_NAME,      /* overloads share it */
    NAMING_SIGNATURE, /* or the symbol of which this is a clone */
    NAMING_CLONE,     /* this very copy */
};

/* Blanks and ABI tags need not match. `word` may end in @VERSION or @@VERSION. */
enum function_naming function_naming(const struct listed_function *function, const char *word);

/* Fills in the rest from `reply`, and drops what two tables both hold. False if it is malformed. */
bool function_list_parse(struct function_list *list);
void function_list_free(struct function_list *list);

/* The worker's side. A zeroed one is closed. */
struct function_writer {
    enum function_filter filter;
    const char *text;
    struct pattern *pattern; /* or NULL; the job ends with pattern_check */
    bool is_full;
    size_t count;
    struct bytes *reply;
};

MUST_USE struct error *function_writer_open(struct function_writer *writer, struct span request,
                                            struct bytes *reply);
void function_writer_offer(struct function_writer *writer, uint64_t offset, uint32_t flags,
                           const char *symbol, const char *version);
void function_writer_mark(struct function_writer *writer, enum function_list_flag flag);
void function_writer_close(struct function_writer *writer);

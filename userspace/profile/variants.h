/* What profiles know of each function's identity. Only profile/namesakes.c uses this.
 *
 * A *variant* is one entry of a profile's function table as it occurs in one mapping, inlined or
 * not. One function has several: a native function's file is that of each line, and so changes
 * where a header's code was merged into it. */
#pragma once

#include "profile/origins.h"
#include "profile/profile.h"

#define NO_VARIANT UINT32_MAX

/* Each is 0 where it is not known. They tell functions apart in this order. */
enum trait {
    TRAIT_BINARY,    /* in `binaries` */
    TRAIT_FILE,      /* in `files` */
    TRAIT_SIGNATURE, /* a text: the C++ symbol, with one spelling for a constructor's forms */
    TRAIT_LINE,      /* its first */
    TRAIT_COUNT,
};

struct variant {
    uint32_t traits[TRAIT_COUNT];
    uint32_t name;        /* text */
    uint32_t link_name;   /* text: a mangled symbol that no other function of a binary can have */
    uint32_t build_id;    /* text */
    uint32_t shown_dso;   /* text: its binary's file name */
    uint32_t shown_file;  /* text */
    uint32_t lowest_line; /* of those that it has samples on; UINT32_MAX with none */
    uint32_t first_sighting;
    uint32_t sighting_count; /* 0 also where all variants of the name are alike */
    double starts;           /* the share of the samples that start in it, by its `entry` */
    uint8_t entry;           /* which name of a program's entry it has, from 1; or 0 */
    bool is_base;
    bool is_inlined;
    bool is_script;
    char *qualifier; /* what tells it from its namesakes; NULL without any */
};

/* A process in which a variant ran. */
struct sighting {
    uint32_t variant;
    uint32_t comm; /* text */
    int64_t pid;
};

struct variants {
    VEC(struct variant) list;
    VEC(struct sighting) sightings;
    VEC(uint32_t *) of_lines; /* by profile, then by line; NO_VARIANT for what is no function */
    struct intern texts;      /* 0 is "" */
    struct origins binaries;
    struct origins files;
    uint32_t script_binary; /* stands for the binary of all interpreted and JIT-compiled code */
};

/* `out` is zeroed. `base` may be NULL. */
void variants_collect(const struct profile *const *profiles, size_t count,
                      const struct profile *base, struct variants *out);

static inline const char *variants_text(const struct variants *variants, uint32_t text)
{
    return (const char *)intern_get(&variants->texts, text).data;
}

void variants_free(struct variants *variants);

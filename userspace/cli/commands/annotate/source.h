/* The lines of the source files that an annotation shows. Each file is read once. */
#pragma once

#include "base/intern.h"
#include "profile/profile.h"
#include "report/source_files.h"

struct source_text {
    struct bytes content;
    char *path;              /* where it was found; or NULL */
    struct error *absence;   /* why it was not, or why it may not be the one that ran */
    VEC(const char *) lines; /* in `content`; the first is line 1 */
};

/* A zeroed one is ready. With no folders, a file is looked for at its own path alone. */
struct source_texts {
    struct source_files folders;
    struct intern names;
    VEC(struct source_text) files; /* numbered as their names are */
    size_t content_bytes;
    uint64_t built_by_ns; /* Unix time; 0 where it is not known */
};

/* Files that were written after the profile, or after the mapping's binary, will say so. */
void source_texts_date(struct source_texts *texts, const struct profile *profile, uint32_t mapping);

/* The result lasts until the next call. */
const struct source_text *source_texts_get(struct source_texts *texts, const char *name);
void source_texts_free(struct source_texts *texts);

/* A line made fit for a terminal, or "" where there is none. Caller frees. */
char *source_text_line(const struct source_text *text, uint64_t line);

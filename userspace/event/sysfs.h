/* What sysfs and tracefs say of PMUs and tracepoints. */
#pragma once

#include "event/spec.h"

/* It owns its names. */
struct name_list {
    char **items;
    size_t len;
    size_t capacity;
}; /* the VEC_ macros work on it */

#define AUTO_NAMES AUTO(name_list_free)

void name_list_free(struct name_list *names);

/* These append in order of name. What cannot be read has no entries. */
void sysfs_list_pmus(const char *sysfs, struct name_list *out);
void sysfs_list_pmu_events(const char *sysfs, const char *pmu, struct name_list *out);
void sysfs_list_pmu_terms(const char *sysfs, const char *pmu, struct name_list *out);
void sysfs_list_tracepoints(const char *sysfs, struct name_list *out); /* as group:name */

/* The first line of a PMU's file, or NULL. Caller frees. */
__attribute__((format(printf, 3, 4))) char *sysfs_read_pmu(const char *sysfs, const char *pmu,
                                                           const char *format, ...);

bool sysfs_has_tracefs(const char *sysfs);

/* Returns false where there is no such tracepoint. */
bool sysfs_read_tracepoint(const char *sysfs, const char *group, const char *name, uint64_t *id);

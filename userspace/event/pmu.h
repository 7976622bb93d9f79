/* Builds an event for one PMU, from the formats and events that it lists in sysfs. */
#pragma once

#include "event/generic.h"

/* Appends a variant of the PMU's type and CPUs, with an empty config. */
MUST_USE struct error *pmu_add_variant(const char *sysfs, const char *pmu, struct event_spec *spec);

/* Applies a list such as "mem-loads,ldlat=30" to the last variant. */
MUST_USE struct error *pmu_apply_terms(const char *sysfs, const char *terms,
                                       struct event_spec *spec);

/* Turns a variant of a core PMU into a hardware or cache event on that PMU. */
void pmu_apply_generic(const struct generic_event *generic, struct event_variant *variant);

/* Reads perf's rNNN. */
bool pmu_parse_raw(const char *text, uint64_t *config);

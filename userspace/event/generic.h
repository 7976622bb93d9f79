/* The events that the kernel numbers alike on every CPU, under perf's names. */
#pragma once

#include "event/spec.h"

struct generic_event {
    char name[32];
    const char *alias; /* or NULL */
    enum event_kind kind;
    uint32_t type;
    uint64_t config;
};

/* Returns false past the last one. */
bool generic_event_at(size_t index, struct generic_event *out);

bool generic_event_find(const char *name, struct generic_event *out);

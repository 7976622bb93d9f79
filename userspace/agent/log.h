/* The agent's lines on stderr: a UTC time, a level, and text that is safe for a terminal. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "agent/log_output.h"
#include "base/notice.h"

#define LOG_KINDS 64

/* Warnings that differ only in their numbers are of one kind. */
struct log_kind {
    uint64_t hash;
    uint64_t shown_ns; /* CLOCK_MONOTONIC; 0 in a free slot */
    uint64_t held_back;
};

/* A zeroed one is ready. */
struct log {
    struct log_output output;
    bool verbose;
    bool quiet;
    struct log_kind kinds[LOG_KINDS];
    struct log_kind overflow; /* stands for every kind that finds no slot */
};

__attribute__((format(printf, 2, 3))) void log_info(struct log *log, const char *format, ...);
__attribute__((format(printf, 2, 3))) void log_error(struct log *log, const char *format, ...);

/* Never held back, unlike a warning that goes to the sink. */
__attribute__((format(printf, 2, 3))) void log_warning(struct log *log, const char *format, ...);

/* Shows each kind of warning once a minute, with the number that were held back. */
struct notice_sink log_sink(struct log *log);

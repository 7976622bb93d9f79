/* The flags of every command that samples. All groups fill a struct capture_options. */
#pragma once

#include "base/account.h"
#include "base/notice.h"
#include "capture/config.h"
#include "cli/flags/flags.h"

struct debug_search;

struct capture_options {
    struct capture_config config;
    bool all;                         /* -a was given */
    bool has_frequency;               /* -F was */
    const struct debug_search *debug; /* borrowed; set by capture_options_resolve */
    const char *wanted_user;          /* of --user, or NULL */
    struct account user;              /* whom the command runs as: see child_choose_user */
};

extern const struct flag_group target_flags;
extern const struct flag_group command_flags;
extern const struct flag_group sampling_flags;
extern const struct flag_group runtime_flags;

/* Checks what follows the flags, and finds the command's user. A command becomes the target, unless
 * a flag names another. */
MUST_USE struct error *capture_options_take_command(struct capture_options *options,
                                                    const struct arguments *arguments);

/* Refuses flags that contradict each other. */
MUST_USE struct error *capture_options_check(const struct capture_options *options);

/* Looks up events and functions on this host. It comes after the check, and before a session. */
MUST_USE struct error *capture_options_resolve(struct capture_options *options,
                                               const struct debug_search *debug,
                                               const struct notice_sink *notices);

/* For child_fork: the heap's settings where the command's heap is sampled, or NULL. */
static inline struct heap_config *capture_options_preload(struct capture_options *options)
{
    struct capture_config *config = &options->config;

    return config->heap.is_on && config->target.follows_command ? &config->heap : NULL;
}

void capture_options_free(struct capture_options *options);

/* The flags of every command that samples. Both groups fill a struct capture_options. */
#pragma once

#include "capture/config.h"
#include "cli/flags.h"

struct capture_options {
    struct capture_config config;
    bool all; /* -a was given */
};

extern const struct flag_group target_flags;
extern const struct flag_group sampling_flags;

/* Checks what follows the flags. A command becomes the target, unless a flag names another. */
MUST_USE struct error *capture_options_take_command(struct capture_options *options,
                                                    const struct arguments *arguments);

/* Refuses flags that contradict each other. */
MUST_USE struct error *capture_options_check(const struct capture_options *options);

void capture_options_free(struct capture_options *options);

/* What a capture samples, in words. */
#pragma once

#include "capture/config.h"

/* Whether it takes anything but the ticks of the CPU clock. */
bool capture_has_mode(const struct capture_config *config);

/* The rate that --freq sets, or 0 where that has no say. */
uint32_t capture_rate_hz(const struct capture_config *config);

/* "99 Hz", "off-CPU time", "page-faults at 99 Hz", "calls of ./pool:take". Caller frees. */
char *capture_mode_text(const struct capture_config *config);

/* How to take fewer samples: "lower --freq". */
const char *capture_slowing_advice(const struct capture_config *config);

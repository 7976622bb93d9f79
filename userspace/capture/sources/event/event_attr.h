/* How an event is opened for sampling, and whether this host can do that. */
#pragma once

#include "base/notice.h"
#include "capture/config.h"

/* Whether the program sees every hit, and chooses the samples itself. */
bool sampled_event_is_thinned(const struct sampled_event *event);

struct perf_event_attr sampled_event_attr(const struct sampled_event *event,
                                          const struct event_variant *variant,
                                          const struct capture_config *config);

struct event_fds {
    int event;
    int leader; /* or -1 */
};

/* Opens it stopped. Returns 0 or an errno. */
int sampled_event_open(const struct sampled_event *event, const struct event_variant *variant,
                       const struct capture_config *config, int pid, int cpu,
                       struct event_fds *out);
void event_fds_close(struct event_fds *fds);

/* Tries a counter out, and settles its precision. A kind of core that lacks it is dropped, with a
 * notice. Returns 0 or an errno. */
int sampled_event_try(struct sampled_event *event, const struct capture_config *config,
                      const struct notice_sink *notices);

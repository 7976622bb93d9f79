#include "base/loop.h"

#include <errno.h>

#include "base/clock.h"

struct error *loop_new(struct event_base **out)
{
    struct event_config *config = event_config_new();

    if (!config)
        return error_errno(ENOMEM, "cannot start the event loop");
    event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER | EVENT_BASE_FLAG_NO_CACHE_TIME |
                                      EVENT_BASE_FLAG_IGNORE_ENV);
    *out = event_base_new_with_config(config);

    struct error *error = *out ? NULL : error_errno(errno, "cannot start the event loop");

    event_config_free(config);
    return error;
}

void loop_release(struct event_base **loop)
{
    if (*loop)
        event_base_free(TAKE(*loop));
}

void loop_release_event(struct event **event)
{
    if (*event)
        event_free(TAKE(*event));
}

void loop_arm(struct event *timer, uint64_t delay_ns)
{
    /* Rounded up, so that it never fires early. */
    const struct timeval delay = timeval_from_ns(delay_ns + 999);

    event_add(timer, &delay);
}

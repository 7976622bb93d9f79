/* The event loop of a command. */
#pragma once

#include <event2/event.h>
#include <stdint.h>

#include "base/error.h"

#define AUTO_LOOP AUTO(loop_release)
#define AUTO_EVENT AUTO(loop_release_event)

/* Its timers are precise; libevent's default clock moves in ticks of some milliseconds. */
MUST_USE struct error *loop_new(struct event_base **out);

void loop_release(struct event_base **loop);
void loop_release_event(struct event **event);
void loop_arm(struct event *timer, uint64_t delay_ns);

/* What the agent was asked to do. It never changes: a reload brings a new one. */
#pragma once

#include "agent/http/server.h"
#include "agent/pods/pods.h"
#include "agent/push/push.h"
#include "capture/config.h"
#include "profile/rewrite.h"
#include "store/store.h"
#include "symbolize/symbolizer.h"

struct agent_settings {
    const struct capture_config *capture;
    const struct debug_search *debug;
    bool reads_dwarf;
    const char *session_key; /* equal in settings that one session can serve */
    const char *mode_key;    /* equal in settings of one mode; NULL for CPU time */
    const struct rewrite *rewrite;
    uint64_t interval_ns;
    uint64_t heap_interval_ns;
    const char *oom_folder;   /* NULL for the default */
    const char *store_folder; /* or NULL */
    struct store_limits store_limits;
    const char *push_urls[PUSH_PROTOCOL_COUNT]; /* each may be NULL */
    struct pairs headers;
    struct pairs labels;
    const char *ca_file;         /* or NULL */
    struct server_config server; /* off where `listen` is NULL */
    struct pods_config pods;

    /* A session borrows from the settings that opened it, and may outlast many reloads. */
    unsigned holders;
    void (*destroy)(struct agent_settings *settings);
};

#define AUTO_SETTINGS AUTO(agent_settings_release)

static inline struct agent_settings *agent_settings_hold(struct agent_settings *settings)
{
    settings->holders++;
    return settings;
}

static inline void agent_settings_release(struct agent_settings **reference)
{
    struct agent_settings *settings = TAKE(*reference);

    if (settings && !--settings->holders)
        settings->destroy(settings);
}

static inline struct push_config agent_settings_push(const struct agent_settings *settings,
                                                     enum push_protocol protocol)
{
    return (struct push_config){
        .url = settings->push_urls[protocol],
        .headers = &settings->headers,
        .labels = &settings->labels,
        .ca_file = settings->ca_file,
    };
}

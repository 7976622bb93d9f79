/* The agent's figures in Prometheus's text format. */
#pragma once

#include "agent/footprint.h"
#include "agent/status.h"
#include "base/bytes.h"
#include "net/http_server.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

struct metrics {
    struct agent_status agent;
    struct footprint footprint;
    struct http_server_stats http;
    uint64_t profile_requests;
    uint64_t query_jobs;
    uint64_t start_unix_ns;
};

void metrics_write(const struct metrics *metrics, struct bytes *out);

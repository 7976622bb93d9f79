/* The viewer's page and the routes under /viewer/ that it fetches, for `view` and for the agent. */
#pragma once

#include "format/formats.h"
#include "profile/filter.h"
#include "profile/readings.h"
#include "report/source_files.h"
#include "web/jobs.h"

#define SITE_MAX_ROWS 150000 /* of a store's range */
#define SITE_MAX_REQUESTS 16

struct site;

/* What it points to must outlive the site. Any part may be zero. */
struct site_config {
    const struct named_profile *files;
    size_t file_count;
    const struct profile_filter *store_filter;
    const char *store_sample_type; /* where a request names none */
    const struct source_files *sources;

    /* Answers a request for the next `seconds`. */
    void (*serve_live)(void *context, struct http_exchange *exchange, const struct format *format);
    void *context;
};

/* Adds its routes and its gate to `http`, which must be freed before the site; `jobs` is freed
 * after it. */
struct site *site_new(struct event_base *loop, struct http_server *http, struct jobs *jobs,
                      const struct site_config *config);
void site_free(struct site *site);

/* Copies `store_folder`, which may be NULL. For who else is served, see web/local_gate.h. */
void site_configure(struct site *site, const char *store_folder, bool serves_anyone);

/* A route for "/". It needs no context. */
void site_serve_page(void *context, struct http_exchange *exchange);

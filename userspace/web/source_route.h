/* Gives the page the text of a source file, and decides which files it may have. */
#pragma once

#include "web/site.h"

/* `config` has source folders. */
void source_route_serve(const struct site_config *config, bool has_store,
                        struct http_exchange *exchange);

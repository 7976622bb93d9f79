/* Where a server has no token, it serves only the local users who could read its profiles anyway:
 * root, its own user, the caller of sudo, and the group that may read the store. */
#pragma once

#include "net/http_server.h"

struct local_gate;

struct local_gate *local_gate_new(struct event_base *loop);

/* Every exchange is answered or abandoned by then. */
void local_gate_free(struct local_gate *gate);

/* Admits or denies `exchange`, now or later. `store_folder` may be NULL. */
void local_gate_judge(struct local_gate *gate, const char *store_folder,
                      struct http_exchange *exchange);

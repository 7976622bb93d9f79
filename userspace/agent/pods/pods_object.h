/* Reads the Kubernetes API's objects. */
#pragma once

#include <jansson.h>

#include "agent/pods/pods_table.h"
#include "base/bytes.h"

/* NULL where `text` is no JSON. A string may hold NUL, as a container's last words can, and every
 * number is a real, so that none is too large. */
json_t *pods_object_parse(struct span text);

/* NULL where there is no such string. */
const char *pods_object_text(const json_t *object, const char *key);

/* Puts a pod's names under its UID and under the ID of each of its containers. */
void pods_object_put(struct pods_table *table, const json_t *pod);

/* JSON for the page's replies. */
#pragma once

#include <jansson.h>

#include "base/bytes.h"

/* `text` need not be valid UTF-8. */
json_t *web_json_text(const char *text);

/* Frees `value`. */
void web_json_append(json_t *value, struct bytes *out);

#include "web/json.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

json_t *web_json_text(const char *text)
{
    AUTO_FREE char *valid = text_to_utf8(text, strlen(text));

    return json_string(valid);
}

void web_json_append(json_t *value, struct bytes *out)
{
    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_REAL_PRECISION(12));

    if (!text)
        abort(); /* out of memory */
    VEC_APPEND(out, text, strlen(text));
    json_decref(value);
}

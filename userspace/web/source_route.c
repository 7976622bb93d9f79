#include "web/source_route.h"

#include <errno.h>
#include <string.h>

#include "web/json.h"

static struct error *take_path(void *context, const char *name, const char *value)
{
    char **path = context;

    if (*path || strcmp(name, "path") != 0)
        return error_new("%.64s: the only parameter is one path", name);
    *path = xstrdup(value);
    return NULL;
}

/* A client was let in to read profiles, so a source folder's other files are kept back. A store's
 * names are not at hand: there, hidden files and folders are. */
static bool may_show(const struct site_config *config, bool has_store, const char *name)
{
    for (size_t i = 0; i < config->file_count; i++) {
        const struct profile *profile = config->files[i].profile;

        for (uint32_t function = 0; function < profile_function_count(profile); function++) {
            if (!strcmp(profile_string(profile, profile_function(profile, function)->filename),
                        name))
                return true;
        }
    }
    for (const char *at = name; *at; at++) {
        size_t dots = at == name || at[-1] == '/' ? strspn(at, ".") : 0;

        if (dots && (dots > 2 || at[dots] != '/'))
            return false;
    }
    return has_store;
}

static void reply_source(const struct site_config *config, struct http_exchange *exchange,
                         const char *name)
{
    AUTO_BYTES struct bytes text = {0};
    AUTO_BYTES struct bytes body = {0};
    AUTO_FREE char *path = NULL;
    const struct source_files sources = {config->sources->folders,
                                         http_exchange_is_guest(exchange)};
    AUTO_ERROR struct error *error = source_files_read(&sources, name, &text, &path);

    if (error) {
        http_exchange_say(exchange, error->errnum == ENOENT ? 404 : 500, "%s", error->message);
        return;
    }
    web_json_append(json_pack("{s:o,s:o}", "path", web_json_text(path), "text",
                              web_json_text((const char *)text.items)),
                    &body);
    http_exchange_reply(exchange, 200, HTTP_JSON, bytes_span(&body));
}

void source_route_serve(const struct site_config *config, bool has_store,
                        struct http_exchange *exchange)
{
    AUTO_FREE char *name = NULL;
    AUTO_ERROR struct error *error = http_exchange_parameters(exchange, take_path, &name);

    if (error || !name)
        http_exchange_say(exchange, 400, "%s", error ? error->message : "give a path");
    else if (!may_show(config, has_store, name))
        http_exchange_say(exchange, 404, "%.300s is hidden, or is not a source file of the profile",
                          name);
    else
        reply_source(config, exchange, name);
}

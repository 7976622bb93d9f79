#include "viewer/page.h"

#include <string.h>

#include "base/embed.h"
#include "viewer/encode.h"

EMBED(page_body, "viewer/assets/page.html");
EMBED(page_style, "viewer.css");
EMBED(page_script, "viewer.js");
EMBED(page_hashes, "viewer.csp");

static void put_text(struct bytes *out, const char *text)
{
    VEC_APPEND(out, text, strlen(text));
}

static void put_span(struct bytes *out, struct span span)
{
    VEC_APPEND(out, span.data, span.len);
}

static void put_base64(struct bytes *out, struct span plain)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

    VEC_RESERVE(out, plain.len / 3 * 4 + 4);
    for (size_t at = 0; at < plain.len; at += 3) {
        size_t count = plain.len - at < 3 ? plain.len - at : 3;
        uint32_t group = 0;

        for (size_t i = 0; i < count; i++)
            group |= (uint32_t)plain.data[at + i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++)
            out->items[out->len++] = i <= count ? digits[(group >> (18 - 6 * i)) & 63] : '=';
    }
}

static void put_start(struct bytes *out, const char *connect_to)
{
    put_text(out, "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
                  "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
                  "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; "
                  "img-src data:; connect-src ");
    put_text(out, connect_to);
    put_text(out, "; ");
    put_span(out, page_hashes());
    put_text(out, "\">\n<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                  "<link rel=\"icon\" href=\"data:,\">\n<title>cbpfprof</title>\n<style>");
    put_span(out, page_style());
    put_text(out, "</style>\n<body>\n");
    put_span(out, page_body());
    put_text(out, "<script>");
    put_span(out, page_script());
    put_text(out, "</script>\n");
}

/* In base64, no name can end the element that holds it. */
static void put_data(struct bytes *out, const char *name, struct span data)
{
    put_text(out, "<script type=\"application/octet-stream\" data-name=\"");
    put_text(out, name);
    put_text(out, "\">");
    put_base64(out, data);
    put_text(out, "</script>\n");
}

static void put_setting(struct bytes *out, const char *name, const char *value)
{
    if (value)
        put_data(out, name, (struct span){(const uint8_t *)value, strlen(value)});
}

static void put_profile(struct bytes *out, const struct profile *profile)
{
    AUTO_BYTES struct bytes encoded = {0};

    viewer_encode(profile, &encoded);
    put_data(out, "profile", bytes_span(&encoded));
}

void viewer_page_served(struct bytes *out)
{
    put_start(out, "'self'");
}

void viewer_page_offline(const struct viewer_contents *contents, struct bytes *out)
{
    put_start(out, "'none'");
    put_setting(out, "title", contents->title);
    put_setting(out, "type", contents->sample_type);
    put_setting(out, "icicle", contents->is_icicle ? "1" : NULL);
    put_setting(out, "inverted", contents->is_inverted ? "1" : NULL);
    put_setting(out, "raw", contents->compares_raw ? "1" : NULL);
    put_setting(out, "shares", contents->base && !contents->compares_raw ? "1" : NULL);
    put_profile(out, contents->profile);
    if (contents->base)
        put_profile(out, contents->base);
}

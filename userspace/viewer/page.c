#include "viewer/page.h"

void viewer_page_served(struct bytes *out)
{
    static const char page[] = "<!doctype html><title>cbpfprof</title>\n";

    VEC_APPEND(out, page, sizeof(page) - 1);
}

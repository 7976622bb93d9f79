#include "event/online_cpus.h"

#include "base/file.h"

struct error *online_cpus_read(struct id_list *out)
{
    AUTO_BYTES struct bytes text = {0};

    TRY(file_read(ONLINE_CPUS_PATH, 64 * KIB, &text));
    TRY_CONTEXT(id_list_parse((const char *)text.items, EVENT_MAX_CPU, out), ONLINE_CPUS_PATH);
    return NULL;
}

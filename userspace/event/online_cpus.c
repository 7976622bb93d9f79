#include "event/online_cpus.h"

#include "base/file.h"

static struct error *read_list(const char *path, struct id_list *out)
{
    AUTO_BYTES struct bytes text = {0};

    TRY(file_read(path, 64 * KIB, &text));
    TRY_CONTEXT(id_list_parse((const char *)text.items, EVENT_MAX_CPU, out), "%s", path);
    return NULL;
}

struct error *online_cpus_read(struct id_list *out)
{
    return read_list(ONLINE_CPUS_PATH, out);
}

struct error *present_cpus_read(struct id_list *out)
{
    return read_list("/sys/devices/system/cpu/present", out);
}

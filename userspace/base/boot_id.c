#include "base/boot_id.h"

#include "base/file.h"

char *boot_id_read(void)
{
    AUTO_BYTES struct bytes text = {0};
    AUTO_ERROR struct error *unread = file_read("/proc/sys/kernel/random/boot_id", KIB, &text);

    return xasprintf("%.*s", BOOT_ID_LEN, unread ? "" : (const char *)text.items);
}

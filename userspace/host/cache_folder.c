#include "host/cache_folder.h"

#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"

char *cache_folder(const char *name)
{
    const char *caches = getenv("XDG_CACHE_HOME");
    const char *home = getenv("HOME");

    if (caches && *caches)
        return xasprintf("%s/%s", caches, name);
    if (!home || !*home) {
        const struct passwd *user = getpwuid(geteuid());

        home = user ? user->pw_dir : "";
    }
    return xasprintf("%s/.cache/%s", home, name);
}

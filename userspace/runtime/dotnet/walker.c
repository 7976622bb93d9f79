#include "runtime/dotnet/walker.h"

#include "unwind/replay_home.h"

#include "runtime/dotnet/walk.h"

REPLAY_WALKER(dotnet_walker);

void *dotnet_cache_new(void)
{
    return xcalloc(1, sizeof(struct dotnet_slots));
}

static bool read_target(void *memory, uint64_t address, void *out, size_t len)
{
    return target_read(memory, address, out, len);
}

bool dotnet_has_fingerprint(const struct dotnet_layout *layout, struct target_memory *memory,
                            uint64_t method, uint32_t fingerprint)
{
    struct replay_runtime runtime = {.layout = layout, .read = read_target, .context = memory};
    struct walker_memory working = {0};
    struct walk_home home = {.runtime = &runtime, .memory = &working};

    return dotnet_take_fingerprint(&home, method) &&
           (uint32_t)dotnet_work(&home)->result == fingerprint;
}

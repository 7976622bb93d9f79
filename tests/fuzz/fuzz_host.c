/* What the kernel, a container or a cluster says: cgroup paths, maps, kernel symbols, the loader's
 * cache, mangled names, pods, and a receiver's reply. */

#include <event2/event.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "agent/pods/pods_api.h"
#include "agent/pods/pods_logs.h"
#include "agent/push/push_protocols.h"
#include "base/file.h"
#include "base/text.h"
#include "harness.h"
#include "process/cgroup.h"
#include "process/loader_cache.h"
#include "process/proc.h"
#include "symbolize/code/function_list.h"
#include "symbolize/demangle.h"
#include "symbolize/kernel/kallsyms.h"
#include "symbolize/kernel/kallsyms_snapshot.h"
#include "symbolize/kernel/kernel_names.h"
#include "worker/wire.h"

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define UID "0a1b2c3d-0000-4000-8000-00000000000a"
#define POD                                                                                        \
    "{\"metadata\":{\"uid\":\"" UID "\",\"namespace\":\"n\",\"name\":\"p\","                       \
    "\"resourceVersion\":\"2\",\"annotations\":{\"kubernetes.io/config.mirror\":\"m\","            \
    "\"kubernetes.io/config.hash\":\"h\"}},\"status\":{\"containerStatuses\":[{\"name\":\"c\","    \
    "\"containerID\":\"containerd://" ID "\"}]}}"

static void read_cgroup(struct span input)
{
    AUTO_FREE char *path = fuzz_text(input);
    char id[CONTAINER_ID_DIGITS + 1], uid[POD_UID_MAX_CHARS + 1];

    free(cgroup_path_from_names(input));
    free(cgroup_systemd_unit(path));
    if (cgroup_container_id(path, id))
        REQUIRE(strstr(path, id) && cgroup_is_in_container(path, id));
    if (cgroup_pod_uid(path, uid))
        REQUIRE(strlen(uid) >= 32);
}

static void read_maps(struct span input)
{
    AUTO_PROC_MAPS struct proc_maps maps = {
        .text = {(uint8_t *)fuzz_text(input), input.len, input.len + 1}};

    proc_maps_parse(&maps);
    VEC_FOR_EACH(region, &maps.regions)
        REQUIRE(region->start < region->end && strlen(region->name) <= input.len);
}

/* /proc/modules, and then kallsyms. */
static void read_kernel_symbols(struct span input)
{
    AUTO_FREE char *modules = fuzz_next_text(&input);
    AUTO_VEC struct kernel_extents extents = {0};
    AUTO_BYTES struct bytes request = {0};
    AUTO(kernel_names_free) struct kernel_names names = {0};
    AUTO(kallsyms_snapshot_free) struct kallsyms_snapshot snapshot = {0};
    AUTO(function_list_free) struct function_list list = {0};

    kernel_extents_add_modules(&extents, modules);
    wire_put_u32(&request, (uint32_t)extents.len);
    VEC_APPEND(&request, extents.items, extents.len * sizeof(struct kernel_extent));
    for (uint64_t i = 0; i < 16; i++)
        wire_put_u64(&request, 0xffffffff81000008 + 0x10 * i);
    for (int round = 0; round < 3; round++) {
        AUTO_BYTES struct bytes reply = {0};
        int fd = fuzz_file(input);

        if (fuzz_succeeds(round ? kallsyms_snapshot_look_up(&snapshot, fuzz_file_path(),
                                                            bytes_span(&request), &reply)
                                : kallsyms_job(&fd, bytes_span(&request), &reply)))
            REQUIRE(kernel_names_absorb(&names, bytes_span(&reply)));
    }
    if (fuzz_succeeds(kallsyms_functions_job(&(int){fuzz_file(input)},
                                             (struct span){(uint8_t[5]){0}, 5}, &list.reply)))
        REQUIRE(function_list_parse(&list));
}

static void read_loader_cache(struct span input)
{
    AUTO_FD int root_fd = open(fuzz_scratch(), O_PATH | O_CLOEXEC);

    fuzz_scratch_write("etc/ld.so.cache", input);
    free(loader_cache_find(root_fd, "c"));
}

static void read_symbol(struct span input)
{
    AUTO_FREE char *symbol = fuzz_text(input);
    AUTO_FREE char *name = demangle_symbol(symbol);
    AUTO_FREE char *shown = text_for_terminal(symbol);

    REQUIRE(strlen(name) <= input.len + DEMANGLED_MAX_BYTES && (*name || !*symbol));
    REQUIRE(text_is_utf8(shown, strlen(shown)) && !strpbrk(shown, "\033\r\n"));
    free(demangle_signature(symbol));
    demangle_is_deleting_destructor(symbol);
    demangle_is_unified_variant(symbol);
}

/* These three stand in for net/http_client.c, so no request leaves the process. */
struct http_client {
    struct http_request request;
};

static struct http_client the_client;

struct error *http_client_new(struct event_base *loop, struct http_client **out)
{
    (void)loop;
    *out = &the_client;
    return NULL;
}

void http_client_free(struct http_client *client)
{
    client->request = (struct http_request){0};
}

void http_client_send(struct http_client *client, const struct http_request *request)
{
    REQUIRE(!strpbrk(request->url, " \r\n#"));
    client->request = *request;
}

static struct event_base *the_loop(void)
{
    static struct event_base *loop;

    return loop = loop ?: event_base_new();
}

/* The body of each reply in turn. */
static void read_pods(struct span input)
{
    const struct pods_config config = {.node = "n", .api_url = "http://127.0.0.1:0"};
    const struct notice_sink notices = {0};
    AUTO(pods_table_free) struct pods_table table = {0};
    struct pods_api *api;

    REQUIRE_OK(pods_api_new(the_loop(), &config, &notices, &table, &api));
    while (input.len) {
        event_base_loop(the_loop(), EVLOOP_NONBLOCK | EVLOOP_ONCE);

        struct http_request request = the_client.request;
        AUTO_FREE char *body = fuzz_next_text(&input);
        struct span data = fuzz_span(body);
        size_t half = data.len / 2;

        if (!TAKE(the_client.request.done))
            break;
        if (request.on_data && request.on_data(request.context, (struct span){data.data, half}))
            request.on_data(request.context, (struct span){data.data + half, data.len - half});
        request.done(request.context, &(struct http_reply){.status = 200, .body = data});
    }
    pods_api_free(api);
}

/* A link's name, and then its target. */
static void read_pod_logs(struct span input)
{
    static struct pods_table table;
    static struct pods_logs *logs; /* kept, since closing its watch takes milliseconds */
    AUTO_FREE char *name = fuzz_next_text(&input);
    AUTO_FREE char *target = fuzz_text(input);
    AUTO_FREE char *folder = xasprintf("%s/logs", fuzz_scratch());
    AUTO_FREE char *link = xasprintf("%s/%s", folder, name);

    if (!logs) {
        fuzz_scratch_write("logs/plain", (struct span){0});
        REQUIRE_OK(pods_logs_new(event_base_new(), folder, &table, &logs));
    }
    if (strchr(name, '/') || symlink(target, link))
        return;
    pods_logs_scan(logs);
    REQUIRE(!unlink(link) && pods_table_container_count(&table) <= 1);
    pods_table_free(&table);
    table = (struct pods_table){0};
}

static void read_push_reply(struct span input)
{
    AUTO_FREE char *message = NULL;

    push_rules_of(PUSH_OTLP)->is_rejected(input, &message);
}

#define SEED(text)                                                                                 \
    {                                                                                              \
        (const uint8_t *)(text), sizeof(text) - 1                                                  \
    }

static const struct {
    void (*read)(struct span input);
    struct span seeds[4];
} kinds[] = {
    {read_cgroup,
     {SEED("/kubepods.slice/kubepods-burstable-pod0a1b2c3d_0000_4000_8000_00000000000a.slice/"
           "cri-containerd-" ID ".scope"),
      SEED("/kubepods/besteffort/pod" UID "/" ID), SEED("/system.slice/a@b\\x2dc.service/init"),
      SEED("docker-" ID ".scope\0system.slice\0")}},
    {read_maps,
     {SEED("400000-401000 r-xp 00001000 fd:01 77    /bin/a b (deleted)\n"
           "7f00-8f00 rwxp 00000000 00:00 0 \n9000-a000 r-xp 0 00:00 0 [vdso]\n"
           "b000-c000 r-xp 0 08:02 5 /a\\012b\n")}},
    {read_kernel_symbols,
     {SEED("ext4 64 1 - Live 0xffffffff81000080 (E)\n\f"
           "ffffffff81000000 T _stext\nffffffff81000010 t __pfx_read\nffffffff81000020 T read\n"
           "ffffffff81000020 t alias.isra.0\nffffffff81000060 T _etext\nffffffff81000070 d data\n"
           "ffffffff81000080 t ext4_map\t[ext4]\nffffffff810000e0 t bpf_prog_1_a\t[bpf]\n")}},
    {read_loader_cache,
     {SEED("glibc-ld.so.cache1.1\1\0\0\0"
           "012345678901234567890123"
           "\3\3\0\0\x4d\0\0\0\x48\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0/lib/libc.so.6\0")}},
    {read_symbol,
     {SEED("_ZN2ns3boxIiED0Ev.isra.0.cold"), SEED("_ZN4core3fmt5write17h0123456789abcdefE.llvm.1"),
      SEED("_RNvCs15kBYyAo9fc_7mycrate7example"), SEED("_ZZN1aC4B5cxx11EvENKUlvE_clEv")}},
    {read_pods,
     {SEED("{\"metadata\":{\"resourceVersion\":\"1\",\"continue\":\"a b\"},\"items\":[" POD "]}\f"
           "{\"metadata\":{\"resourceVersion\":\"1\"}}\f{\"type\":\"ADDED\",\"object\":" POD "}\n"
           "{\"type\":\"DELETED\",\"object\":" POD "}\n"
           "{\"type\":\"ERROR\",\"object\":{\"code\":410}}\n")}},
    {read_pod_logs, {SEED("p_n_c-" ID ".log\f/var/log/pods/n_p_" UID "/c/0.log")}},
    {read_push_reply, {SEED("\x0a\x06\x08\x01\x12\x02no")}},
};

void fuzz_one(struct span input)
{
    unsigned kind = fuzz_choose(&input, ARRAY_LEN(kinds));

    kinds[kind].read(input);
}

void fuzz_make_seeds(void)
{
    for (unsigned kind = 0; kind < ARRAY_LEN(kinds); kind++) {
        for (size_t i = 0; i < ARRAY_LEN(kinds->seeds) && kinds[kind].seeds[i].len; i++)
            seed_write_choice(kind, kinds[kind].seeds[i]);
    }
}

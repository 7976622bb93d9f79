#include "debuginfo/downloads.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/u64_map.h"
#include "worker/worker.h"

#define LANE_COUNT 4
#define MAX_DOWNLOADS 4096
#define IDLE_NS (2 * NS_PER_SECOND)
#define TIMEOUT_NS (600 * NS_PER_SECOND)
#define RETRY_AFTER_NS (600 * NS_PER_SECOND)

struct lane {
    struct worker *worker;
    size_t load;
};

struct download {
    struct downloads *owner;
    struct lane *lane; /* NULL once it has ended */
    enum download_state state;
    uint64_t ended_ns;
};

struct downloads {
    const char *urls;
    char *folder; /* NULL where there are no servers */
    const struct notice_sink *notices;
    struct lane lanes[LANE_COUNT];
    struct u64_map by_ticket;
    bool has_warned;
    void (*on_end)(void *context);
    void *context;
};

struct downloads *downloads_new(struct event_base *loop, const char *urls,
                                const struct notice_sink *notices, void (*on_end)(void *context),
                                void *context)
{
    struct downloads *downloads = xcalloc(1, sizeof(*downloads));

    *downloads =
        (struct downloads){.urls = urls, .notices = notices, .on_end = on_end, .context = context};
    if (!urls || !urls[strspn(urls, " \t\r\n")])
        return downloads;
    downloads->folder = download_cache_folder();
    for (size_t i = 0; i < LANE_COUNT; i++)
        downloads->lanes[i].worker = worker_new_downloader(loop, IDLE_NS);
    return downloads;
}

void downloads_free(struct downloads *downloads)
{
    for (size_t i = 0; i < LANE_COUNT; i++)
        worker_free(downloads->lanes[i].worker);
    U64_MAP_FOR_EACH(slot, &downloads->by_ticket)
        free(slot->value);
    u64_map_free(&downloads->by_ticket);
    free(downloads->folder);
    free(downloads);
}

bool downloads_are_enabled(const struct downloads *downloads)
{
    return downloads->folder;
}

static enum notice_level next_level(struct downloads *downloads)
{
    enum notice_level level = downloads->has_warned ? NOTICE_DEBUG : NOTICE_WARNING;

    downloads->has_warned = true;
    return level;
}

static void on_result(void *context, const struct worker_result *result)
{
    struct download *download = context;
    struct downloads *downloads = download->owner;

    if (result->outcome != WORKER_REPLIED)
        notice(downloads->notices, next_level(downloads),
               "cannot download from debuginfod: %s; using the names at hand", result->cause);
    download->state =
        result->reply.len && result->reply.data[0] ? DOWNLOAD_ARRIVED : DOWNLOAD_MISSING;
    download->ended_ns = clock_ns(CLOCK_MONOTONIC);
    TAKE(download->lane)->load--;
    downloads->on_end(downloads->context);
}

static void start(struct download *download, const char *build_id, const char *what)
{
    struct downloads *downloads = download->owner;
    struct lane *lane = downloads->lanes;
    AUTO_BYTES struct bytes input = {0};

    for (size_t i = 1; i < LANE_COUNT; i++) {
        if (downloads->lanes[i].load < lane->load)
            lane = &downloads->lanes[i];
    }
    wire_put_string(&input, downloads->urls);
    wire_put_string(&input, downloads->folder);
    wire_put_string(&input, build_id);
    wire_put_string(&input, what);
    lane->load++;
    download->lane = lane;
    download->state = DOWNLOAD_RUNNING;
    worker_submit(lane->worker, &(struct worker_request){.job = WORKER_JOB_DOWNLOAD,
                                                         .input = bytes_span(&input),
                                                         .max_reply_bytes = 1,
                                                         .timeout_ns = TIMEOUT_NS,
                                                         .done = on_result,
                                                         .context = download});
}

static bool is_forgettable(const struct download *download)
{
    return !download->lane && clock_ns(CLOCK_MONOTONIC) - download->ended_ns > RETRY_AFTER_NS;
}

static bool keep_or_free(void *download, void *context)
{
    (void)context;
    if (!is_forgettable(download))
        return true;
    free(download);
    return false;
}

char *downloads_find(struct downloads *downloads, const char *build_id, const char *what,
                     uint64_t *ticket)
{
    if (!downloads->folder)
        return NULL;

    AUTO_FREE char *path = xasprintf("%s/%s/%s", downloads->folder, build_id, what);
    uint64_t key = hash_bytes(path, strlen(path)) | 1;
    struct download *download = u64_map_get(&downloads->by_ticket, key);
    struct stat status;

    if (!stat(path, &status) && status.st_size) /* an empty file stands for "not found" */
        return TAKE(path);
    if (!download) {
        if (downloads->by_ticket.len >= MAX_DOWNLOADS)
            u64_map_retain(&downloads->by_ticket, keep_or_free, NULL);
        if (downloads->by_ticket.len >= MAX_DOWNLOADS)
            return NULL;
        download = xcalloc(1, sizeof(*download));
        download->owner = downloads;
        u64_map_put(&downloads->by_ticket, key, download);
        start(download, build_id, what);
    } else if (is_forgettable(download)) {
        start(download, build_id, what);
    }
    if (download->lane)
        *ticket = key;
    return NULL;
}

enum download_state downloads_state(const struct downloads *downloads, uint64_t ticket)
{
    const struct download *download = u64_map_get(&downloads->by_ticket, ticket);

    return download ? download->state : DOWNLOAD_MISSING;
}

void downloads_stop_waiting(struct downloads *downloads, uint64_t ticket, uint64_t waited_ns)
{
    struct download *download = u64_map_get(&downloads->by_ticket, ticket);

    if (!download || download->state != DOWNLOAD_RUNNING)
        return;
    download->state = DOWNLOAD_OVERDUE;
    notice(downloads->notices, next_level(downloads),
           "debuginfod did not deliver within %" PRIu64 " s; using the names at hand",
           waited_ns / NS_PER_SECOND);
}

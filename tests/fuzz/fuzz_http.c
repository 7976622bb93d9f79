/* Requests to the agent's server and to the viewer's, over loopback within this process. */

#include <arpa/inet.h>
#include <event2/event.h>
#include <sys/mman.h>
#include <unistd.h>

#include "agent/http/server.h"
#include "base/clock.h"
#include "base/file.h"
#include "harness.h"
#include "profile_seed.h"
#include "report/source_files.h"
#include "store/store.h"
#include "web/site.h"

#define TOKEN "0123456789abcdef"
#define SECRET "kept-back-content"
#define MAX_IDLE_TURNS 8

enum {
    AGENT,
    AGENT_WITH_TOKEN,
    VIEWER,
    KIND_COUNT
};

struct job {
    struct job_handlers handlers;
};

/* A job runs in this process, where its coverage counts. One request has one at a time. */
static struct job waiting_job;
static struct event_base *loop;
static char *store_folder;
static char *token_path;
static struct source_files sources;

struct job *__wrap_job_start(struct jobs *jobs, const struct job_handlers *handlers)
{
    (void)jobs;
    waiting_job.handlers = *handlers;
    return &waiting_job;
}

void __wrap_job_cancel(struct job *job)
{
    if (job)
        job->handlers = (struct job_handlers){0};
}

static void run_job(void)
{
    struct job_handlers handlers = waiting_job.handlers;

    if (!handlers.work)
        return;
    __wrap_job_cancel(&waiting_job);

    AUTO_FD int output_fd = memfd_create("reply", MFD_CLOEXEC);

    REQUIRE(dup2(output_fd, STDOUT_FILENO) == STDOUT_FILENO);

    struct error *error = handlers.prepare(handlers.context);

    handlers.done(handlers.context,
                  error ? job_refuse(JOB_ERROR, error) : handlers.work(handlers.context),
                  output_fd);
}

static void set_up(void)
{
    const struct store_limits limits = {UINT64_C(3000000000) * NS_PER_SECOND, 64 * MIB};
    const struct notice_sink notices = {0};
    AUTO_FREE char *source_folder = xasprintf("%s/project", fuzz_scratch());
    struct store *store;

    loop = event_base_new();
    store_folder = xasprintf("%s/store", fuzz_scratch());
    token_path = xasprintf("%s/token", fuzz_scratch());
    fuzz_scratch_write("token", fuzz_span(TOKEN));
    fuzz_scratch_write("project/src/a.c", fuzz_span("int a;\n"));
    fuzz_scratch_write("project/.env", fuzz_span(SECRET));
    fuzz_scratch_write("outside.c", fuzz_span(SECRET));
    REQUIRE_OK(source_files_add_folder(&sources, source_folder));
    REQUIRE_OK(store_open(store_folder, &limits, &notices, &store));
    for (unsigned i = 0; i < 2; i++) {
        AUTO_PROFILE struct profile *profile = profile_seed(i);

        REQUIRE_OK(store_append(store, profile));
    }
    store_close(store);
}

/* A request for the next seconds gets them at once. */
static void end_live_request(struct server *agent)
{
    if (!agent || !server_open_requests(agent) || waiting_job.handlers.work)
        return;

    AUTO_PROFILE struct profile *piece = profile_seed(0);

    server_wind_down(agent);
    server_note_piece(agent, 2, piece);
}

static void exchange(uint16_t port, struct span request, struct server *agent, struct bytes *reply)
{
    struct sockaddr_in address = {AF_INET, port, {htonl(INADDR_LOOPBACK)}, {0}};
    AUTO_FD int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    /* A reset leaves no port in TIME_WAIT. */
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    REQUIRE(!connect(fd, (struct sockaddr *)&address, sizeof(address)));
    send(fd, request.data, request.len, MSG_DONTWAIT);
    for (unsigned idle = 0; idle < MAX_IDLE_TURNS; idle++) {
        event_base_loop(loop, EVLOOP_NONBLOCK | EVLOOP_ONCE);
        run_job();
        end_live_request(agent);
        VEC_RESERVE(reply, 16 * KIB);

        ssize_t len =
            recv(fd, reply->items + reply->len, reply->capacity - reply->len, MSG_DONTWAIT);

        if (!len)
            return;
        if (len > 0) {
            reply->len += (size_t)len;
            idle = 0;
        }
    }
}

static uint64_t cut(void *context, bool reads_heaps)
{
    (void)reads_heaps;
    (void)context;
    return 1;
}

static void read_status(void *context, struct agent_status *out)
{
    (void)context;
    out->is_ready = true;
}

static void note_port(void *port, enum notice_level level, const char *line)
{
    (void)level;
    *(uint16_t *)port = htons((uint16_t)strtoul(strrchr(line, ':') + 1, NULL, 10));
}

static void ask_agent(struct span request, bool has_token, struct bytes *reply)
{
    const struct server_config config = {"127.0.0.1:0", has_token ? token_path : NULL, false,
                                         store_folder};
    uint16_t port = 0;
    const struct notice_sink notices = {note_port, &port};
    struct server *agent;

    REQUIRE_OK(server_open(loop, &config, &(struct server_hooks){cut, read_status, NULL}, &notices,
                           &agent));
    exchange(port, request, agent, reply);
    server_free(agent);
}

static void ask_viewer(struct span request, struct bytes *reply)
{
    AUTO_PROFILE struct profile *first = profile_seed(0);
    AUTO_PROFILE struct profile *second = profile_seed(1);
    const struct named_profile files[] = {{"first", first}, {"second", second}};
    struct http_server_config config = {0};
    struct http_server *http;

    REQUIRE_OK(http_address_parse("127.0.0.1:0", &config.address));
    REQUIRE_OK(http_server_open(loop, &config, &http));

    struct site *site = site_new(
        loop, http, NULL,
        &(struct site_config){.files = files, .file_count = ARRAY_LEN(files), .sources = &sources});

    site_configure(site, store_folder, false);
    exchange(http_server_address(http)->v4.sin_port, request, NULL, reply);
    http_server_free(http);
    site_free(site);
}

static bool holds(struct span text, const char *part)
{
    return text.len && memmem(text.data, text.len, part, strlen(part));
}

static bool may_have_token(struct span request)
{
    return holds(request, TOKEN) || holds(request, "Nzg5YWJjZGVm") || holds(request, "4OWFiY2Rl") ||
           holds(request, "ODlhYmNkZW"); /* its end in base64, at each alignment */
}

void fuzz_one(struct span input)
{
    unsigned kind = fuzz_choose(&input, KIND_COUNT);
    AUTO_BYTES struct bytes reply = {0};

    if (!loop)
        set_up();
    if (kind == VIEWER)
        ask_viewer(input, &reply);
    else
        ask_agent(input, kind == AGENT_WITH_TOKEN, &reply);
    event_base_loop(loop, EVLOOP_NONBLOCK | EVLOOP_ONCE);
    REQUIRE(!holds(bytes_span(&reply), SECRET) || holds(input, "back"));
    if (kind == AGENT_WITH_TOKEN && reply.len > 12 && !memcmp(reply.items + 8, " 200", 4))
        REQUIRE(may_have_token(input) || !memcmp(reply.items + reply.len - 4, "\nok\n", 4) ||
                !memcmp(input.data, "HEAD", 4));
}

void fuzz_make_seeds(void)
{
    static const char *const targets[] = {
        "/",
        "/metrics",
        "/healthz",
        "/debug/pprof/profile?seconds=1",
        "/debug/pprof/profile?seconds=500ms&format=folded&focus=ma.n&ignore=x&label=comm%3Dsh",
        "/api/v1/profile?from=1700000000&to=now&format=svg&comm=s&pid=0-3&sample_type=cpu",
        "/api/v1/profile?from=2023-11-14T22:00:00Z&to=-15m",
        "/viewer/sources",
        "/viewer/profile",
        "/viewer/profile?file=1",
        "/viewer/profile?seconds=1",
        "/viewer/profile?from=1700000000000&to=1700000020000&sample_type=samples",
        "/viewer/chart?from=1700000000000&to=1700000020000&buckets=3",
        "/viewer/profile?from=1700000010000&to=1700000020000&basefrom=0&baseto=1700000010000",
        "/viewer/modes?from=1700000000000&to=1700000020000",
        "/viewer/source?path=src/a.c",
        "/viewer/source?path=src/../../outside.c",
        "/viewer/source?path=/x/%2eenv",
    };
    static const char *const headers[KIND_COUNT] = {"Host: localhost:1\r\nAccept: text/html",
                                                    ("Host: [::1]\r\nAuthorization: Bearer " TOKEN),
                                                    "Host: 127.0.0.1"};

    for (unsigned kind = 0; kind < KIND_COUNT; kind++) {
        for (size_t i = 0; i < ARRAY_LEN(targets); i++) {
            AUTO_FREE char *request =
                xasprintf("GET %s HTTP/1.1\r\n%s\r\n\r\n", targets[i], headers[kind]);

            seed_write_choice(kind, fuzz_span(request));
        }
    }
    seed_write_choice(AGENT_WITH_TOKEN, fuzz_span("HEAD /metrics HTTP/1.0\r\nAuthorization: Basic "
                                                  "dTowMTIzNDU2Nzg5YWJjZGVm\r\n\r\n"));
}

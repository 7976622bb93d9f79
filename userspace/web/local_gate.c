#include "web/local_gate.h"

#include <glob.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/account.h"
#include "base/file.h"
#include "store/readers.h"
#include "web/jobs.h"

#define STATUS_MAX_BYTES MIB /* 65,536 groups */

struct local_gate {
    struct jobs *jobs; /* its own, so that strangers and queries do not wait for each other */
};

/* Whether a client is in the store's group. The answer can take a directory server's time. */
struct inquiry {
    struct http_exchange *exchange;
    struct tcp_peer peer;
    char *folder;
    gid_t group;
    struct job *job;
};

static void deny(struct http_exchange *exchange, const char *cause)
{
    AUTO_FREE char *reason =
        xasprintf("%s: without a token, only root, the server's user, the user who started it "
                  "with sudo, and a group that may read its store are served. Be one of those, "
                  "or start it with --token-file FILE, or with --no-token to serve anyone",
                  cause);

    http_exchange_deny(exchange, reason);
}

static void deny_user(struct http_exchange *exchange, uid_t uid)
{
    AUTO_FREE char *cause = xasprintf("UID %u may not read profiles here", uid);

    deny(exchange, cause);
}

static bool holds_socket(const char *process, ino_t inode)
{
    AUTO_FREE char *pattern = xasprintf("%s/fd/*", process);
    AUTO_FREE char *wanted = xasprintf("socket:[%ju]", (uintmax_t)inode);
    AUTO(globfree) glob_t links = {0};

    glob(pattern, GLOB_NOSORT, NULL, &links);
    for (size_t i = 0; i < links.gl_pathc; i++) {
        char target[64] = {0};

        if (readlink(links.gl_pathv[i], target, sizeof(target) - 1) > 0 && !strcmp(target, wanted))
            return true;
    }
    return false;
}

/* Whether `id` is among the numbers on the line of a status file that starts with `title`. */
static bool line_has(const char *status, const char *title, uint32_t id)
{
    const char *line = strstr(status, title);
    char *end;

    for (const char *at = line ? line + strlen(title) : ""; *at == '\t' || *at == ' '; at = end) {
        unsigned long number = strtoul(at, &end, 10);

        if (end == at)
            return false;
        if (number == id)
            return true;
    }
    return false;
}

/* A service manager or a container runtime gives groups that the user database does not list. */
static bool client_has_group(const struct inquiry *inquiry)
{
    AUTO(globfree) glob_t processes = {0};

    glob("/proc/[1-9]*", GLOB_NOSORT, NULL, &processes);
    for (size_t i = 0; i < processes.gl_pathc; i++) {
        AUTO_FREE char *path = xasprintf("%s/status", processes.gl_pathv[i]);
        AUTO_BYTES struct bytes text = {0};
        AUTO_ERROR struct error *gone = file_read(path, STATUS_MAX_BYTES, &text);
        const char *status = gone ? "" : (const char *)text.items;
        const char *gids = strstr(status, "\nGid:");

        /* The real group is first. A set-group-ID program's own does not count. */
        if (gids && line_has(status, "\nUid:", inquiry->peer.uid) &&
            (strtoul(gids + strlen("\nGid:"), NULL, 10) == inquiry->group ||
             line_has(status, "\nGroups:", inquiry->group)) &&
            holds_socket(processes.gl_pathv[i], inquiry->peer.inode))
            return true;
    }
    return false;
}

static struct error *inquire(void *context)
{
    const struct inquiry *inquiry = context;
    AUTO_ACCOUNT struct account user = {0};

    if (!store_is_open_to(inquiry->folder, inquiry->group))
        return error_new("the group cannot read the store");
    account_of_uid(inquiry->peer.uid, (gid_t)-1, &user);
    if ((user.is_listed && id_list_has(&user.groups, inquiry->group)) || client_has_group(inquiry))
        return NULL;
    return error_new("not in the group");
}

static void inquiry_free(void *context)
{
    struct inquiry *inquiry = context;

    job_cancel(inquiry->job);
    free(inquiry->folder);
    free(inquiry);
}

static void on_answer(void *context, int code, int output_fd)
{
    AUTO_FREE struct inquiry *inquiry = context;

    (void)output_fd;
    free(inquiry->folder);
    if (code == JOB_DONE)
        http_exchange_admit_guest(inquiry->exchange);
    else
        deny_user(inquiry->exchange, inquiry->peer.uid);
}

/* A user namespace shows one number, the `kind` "uid" or "gid", for all that it does not map. */
static bool may_be_unmapped(const char *kind, uint32_t id)
{
    AUTO_FREE char *map_path = xasprintf("/proc/self/%s_map", kind);
    AUTO_FREE char *overflow_path = xasprintf("/proc/sys/kernel/overflow%s", kind);
    AUTO_BYTES struct bytes map = {0};
    AUTO_BYTES struct bytes overflow = {0};
    AUTO_ERROR struct error *unsaid = file_read(overflow_path, KIB, &overflow);

    if (id != (unsaid ? ACCOUNT_NOBODY : strtoul((const char *)overflow.items, NULL, 10)))
        return false;

    AUTO_ERROR struct error *no_map = file_read(map_path, STATUS_MAX_BYTES, &map);

    return no_map || !strstr((const char *)map.items, " 4294967295\n");
}

static bool is_operator(uid_t uid)
{
    uid_t caller;
    gid_t unused;

    return !uid || uid == geteuid() || (account_sudo_caller(&caller, &unused) && uid == caller);
}

void local_gate_judge(struct local_gate *gate, const char *store_folder,
                      struct http_exchange *exchange)
{
    struct inquiry asked = {.exchange = exchange};
    AUTO_ERROR struct error *unknown = http_exchange_peer(exchange, &asked.peer);

    if (unknown) {
        deny(exchange, unknown->message);
    } else if (may_be_unmapped("uid", asked.peer.uid)) {
        deny(exchange, "the server's user namespace does not know this user");
    } else if (is_operator(asked.peer.uid)) {
        http_exchange_admit(exchange);
    } else if (!store_folder || !store_candidate_group(store_folder, &asked.group) ||
               may_be_unmapped("gid", asked.group)) {
        deny_user(exchange, asked.peer.uid);
    } else {
        struct inquiry *inquiry = xmemdup(&asked, sizeof(asked));

        inquiry->folder = xstrdup(store_folder);
        http_exchange_defer(exchange, inquiry_free, inquiry);
        inquiry->job =
            job_start(gate->jobs, &(struct job_handlers){inquire, NULL, on_answer, inquiry});
    }
}

struct local_gate *local_gate_new(struct event_base *loop)
{
    return xmemdup(&(struct local_gate){jobs_new(loop)}, sizeof(struct local_gate));
}

void local_gate_free(struct local_gate *gate)
{
    jobs_free(gate->jobs);
    free(gate);
}

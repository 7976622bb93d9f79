#include "capture/sources/probe/probe_primer.h"

#include "base/file.h"
#include "base/loop.h"
#include "capture/sources/probe/probe_tasks.h"

struct request {
    uint64_t event_id;
    uint64_t pid;
};

static void open_first_event(const struct errand_message *message, struct errand_message *reply)
{
    struct request request;

    memcpy(&request, message->data.items, sizeof(request));
    errand_message_add_fd(reply, probe_tasks_open_event(request.event_id, (uint32_t)request.pid));
}

static void on_opened(void *context, struct errand_message *reply)
{
    struct probe_primer *primer = context;

    if (reply && reply->fd_count)
        VEC_PUSH(&primer->fds, TAKE_FD(reply->fds[0]));
    if (!--primer->awaited_count)
        event_active(primer->ready, EV_TIMEOUT, 0);
}

void probe_primer_start(struct probe_primer *primer, uint64_t event_id, const struct id_list *pids,
                        struct event *ready)
{
    primer->helper = helper_new(event_get_base(ready), "cbpfprof-probe", &primer->dying);
    primer->ready = ready;
    primer->awaited_count = pids->len;
    VEC_FOR_EACH(pid, pids) {
        struct request request = {event_id, *pid};

        helper_submit(primer->helper, &(struct errand){open_first_event, SPAN_OF(request),
                                                       .done = on_opened, .context = primer});
    }
}

void probe_primer_free(struct probe_primer *primer)
{
    helper_free(primer->helper);
    dying_children_free(&primer->dying);
    VEC_FOR_EACH(fd, &primer->fds)
        fd_close(fd);
    VEC_FREE(&primer->fds);
    *primer = (struct probe_primer){0};
}

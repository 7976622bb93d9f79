#include "capture/sources/probe/probe_tasks.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/id_list.h"
#include "process/kernel_clock.h"
#include "process/proc.h"

#define MAX_RENEWED_EVENTS 256 /* each keeps its descriptor to the end */

struct pin {
    int fd; /* or -1 */
    uint64_t since_ns;
};

static int open_event(const struct probe_tasks *tasks, uint32_t tid, bool inherits)
{
    struct perf_event_attr attr = {
        .size = sizeof(attr),
        .type = PERF_TYPE_TRACEPOINT,
        .config = tasks->event_id,
        .disabled = 1,
        .inherit = inherits,
        /* This keeps the kernel from trading inherited events. */
        .sample_type = inherits && !tasks->needs_pins ? PERF_SAMPLE_READ | PERF_SAMPLE_TID : 0,
    };

    return (int)syscall(SYS_perf_event_open, &attr, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

int probe_tasks_open_event(uint64_t event_id, uint32_t tid)
{
    return open_event(&(struct probe_tasks){.event_id = event_id}, tid, false);
}

static int add_event(struct probe_tasks *tasks, uint32_t tid, bool inherits)
{
    int fd = open_event(tasks, tid, inherits);

    if (fd < 0 && errno == EINVAL && inherits && !tasks->needs_pins) {
        tasks->needs_pins = true;
        fd = open_event(tasks, tid, inherits);
    }
    if (fd < 0)
        return errno == ESRCH ? 0 : errno;
    VEC_PUSH(&tasks->fds, fd);
    return tasks->fds.len == 1 && ioctl(fd, PERF_EVENT_IOC_SET_BPF, tasks->program_fd) ? errno : 0;
}

int probe_tasks_add_thread(struct probe_tasks *tasks, uint32_t tid)
{
    return add_event(tasks, tid, false);
}

int probe_tasks_add_process(struct probe_tasks *tasks, uint32_t pid, bool *has_grown)
{
    AUTO_VEC struct id_list threads = {0};
    int errnum = 0;

    proc_list_threads(pid, &threads);
    for (size_t i = 0; !errnum && i < threads.len; i++) {
        if (u64_map_put(&tasks->covered, threads.items[i], tasks))
            continue;
        *has_grown = true;
        /* The program's event is not one to inherit: the end of any copy would detach it. */
        if (!tasks->fds.len)
            errnum = add_event(tasks, threads.items[i], false);
        if (!errnum && tasks->fds.len)
            errnum = add_event(tasks, threads.items[i], true);
        if (!errnum && tasks->needs_pins)
            errnum = add_event(tasks, threads.items[i], false);
    }
    if (tasks->needs_pins && !u64_map_get(&tasks->pins, pid))
        u64_map_put(&tasks->pins, pid, xmemdup(&(struct pin){.fd = -1}, sizeof(struct pin)));
    return errnum;
}

void probe_tasks_renew(struct probe_tasks *tasks, uint32_t pid)
{
    size_t before = tasks->fds.len;
    bool has_grown;

    if (tasks->renewed_count >= MAX_RENEWED_EVENTS)
        return;
    u64_map_remove(&tasks->covered, pid);
    probe_tasks_add_process(tasks, pid, &has_grown);
    tasks->renewed_count += tasks->fds.len - before;
}

static void pin_free(struct pin *pin)
{
    if (pin)
        fd_close(&pin->fd);
    free(pin);
}

bool probe_tasks_pin(struct probe_tasks *tasks, const struct process_event *fork,
                     int64_t clock_offset_ns)
{
    const struct pin *parent = u64_map_get(&tasks->pins, fork->parent_pid);
    bool was_safe =
        u64_map_get(&tasks->covered, fork->parent_tid) ||
        (parent && fork->parent_tid == fork->parent_pid && parent->since_ns < fork->time_ns);
    struct pin pin = {.fd = open_event(tasks, fork->pid, false)};

    pin.since_ns = pin.fd < 0 ? UINT64_MAX : kernel_clock_now_ns(clock_offset_ns);
    pin_free(u64_map_put(&tasks->pins, fork->pid, xmemdup(&pin, sizeof(pin))));
    return was_safe;
}

void probe_tasks_unpin(struct probe_tasks *tasks, uint32_t pid)
{
    pin_free(u64_map_remove(&tasks->pins, pid));
}

void probe_tasks_free(struct probe_tasks *tasks)
{
    U64_MAP_FOR_EACH(slot, &tasks->pins)
        pin_free(slot->value);
    u64_map_free(&tasks->pins);
    u64_map_free(&tasks->covered);
    VEC_FOR_EACH(fd, &tasks->fds)
        fd_close(fd);
    VEC_FREE(&tasks->fds);
    *tasks = (struct probe_tasks){0};
}

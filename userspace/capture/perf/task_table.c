#include "capture/perf/task_table.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/memory.h"

/* A task still runs, and is sampled, after the record of its exit. */
#define AFTERLIFE_NS NS_PER_SECOND
#define MIN_EXITS_PER_SWEEP 256

static struct task *find(const struct task_table *table, uint32_t pid, uint32_t tid)
{
    struct task *task = u64_map_get(&table->by_tid, tid);

    return task && task->pid == pid ? task : NULL;
}

/* It takes the place of any task that had the number. */
static struct task *start(struct task_table *table, uint32_t pid, uint32_t tid)
{
    struct task *task = u64_map_get(&table->by_tid, tid);

    if (!task && table->by_tid.len >= TASK_TABLE_MAX_TASKS) {
        task = &table->overflow;
    } else if (!task) {
        task = xcalloc(1, sizeof(*task));
        u64_map_put(&table->by_tid, tid, task);
    }
    *task = (struct task){.pid = pid, .tid = tid};
    if (pid == tid) {
        task->image = ++table->images;
        task->live_threads = 1;
    }
    return task;
}

static struct task *leader_of(struct task_table *table, uint32_t pid)
{
    return find(table, pid, pid) ?: start(table, pid, pid);
}

struct task *task_table_get(struct task_table *table, uint32_t pid, uint32_t tid)
{
    struct task *task = find(table, pid, tid);

    if (task)
        return task;
    if (pid != tid)
        leader_of(table, pid)->live_threads++;
    return start(table, pid, tid);
}

static void apply_fork(struct task_table *table, const struct side_record *record)
{
    const struct task *parent = find(table, record->parent_pid, record->parent_tid);
    const struct task *parents_leader = find(table, record->parent_pid, record->parent_pid);
    struct task inherited = {.entry_sp = parents_leader ? parents_leader->entry_sp : 0};

    if (record->was_running) {
        task_table_get(table, record->pid, record->tid);
        return;
    }
    if (parent)
        memcpy(inherited.comm, parent->comm, COMM_BYTES);
    /* A thread that is new to the table is counted by task_table_get. */
    if (record->pid != record->tid && task_table_get(table, record->pid, record->tid)->exited_ns)
        leader_of(table, record->pid)->live_threads++;

    struct task *child = start(table, record->pid, record->tid);

    memcpy(child->comm, inherited.comm, COMM_BYTES);
    child->entry_sp = inherited.entry_sp;
}

static bool keep_task(void *value, void *context)
{
    struct task *task = value;
    uint64_t now_ns = *(const uint64_t *)context;

    if (!task->exited_ns || task->live_threads || now_ns - task->exited_ns < AFTERLIFE_NS)
        return true;
    free(task);
    return false;
}

static bool apply_exit(struct task_table *table, const struct side_record *record)
{
    uint64_t now_ns = MAX(record->origin.time_ns, 1);

    if (++table->exits_since_sweep > MIN_EXITS_PER_SWEEP + table->by_tid.len / 4) {
        table->exits_since_sweep = 0;
        u64_map_retain(&table->by_tid, keep_task, &now_ns);
    }

    struct task *task = task_table_get(table, record->pid, record->tid);

    if (task->exited_ns)
        return false;
    task->exited_ns = now_ns;

    struct task *leader = leader_of(table, record->pid);

    leader->live_threads -= !!leader->live_threads;
    if (leader->live_threads || !leader->exited_ns)
        return false;
    leader->exited_ns = now_ns;
    return true;
}

bool task_table_apply(struct task_table *table, const struct side_record *record)
{
    switch (record->type) {
    case SIDE_FORK:
        apply_fork(table, record);
        return false;
    case SIDE_EXEC:
        /* The other threads have exited, and the one that is left has become the leader. */
        memcpy(start(table, record->pid, record->pid)->comm, record->comm, COMM_BYTES);
        return false;
    case SIDE_RENAME:
        memcpy(task_table_get(table, record->pid, record->tid)->comm, record->comm, COMM_BYTES);
        return false;
    case SIDE_EXIT:
        return apply_exit(table, record);
    default:
        return false;
    }
}

void task_table_free(struct task_table *table)
{
    U64_MAP_FOR_EACH(slot, &table->by_tid)
        free(slot->value);
    u64_map_free(&table->by_tid);
}

#include "session/frames/labeller.h"

#include <stdlib.h>
#include <string.h>

#include "process/cgroup.h"

struct cgroup_labels {
    struct profile_label items[3];
    size_t len;
};

void labeller_free(struct labeller *labeller)
{
    U64_MAP_FOR_EACH(slot, &labeller->by_cgroup)
        free(slot->value);
    u64_map_free(&labeller->by_cgroup);
}

static struct profile_label text_label(struct profile *profile, const char *key, const char *text)
{
    uint32_t key_string = profile_add_string(profile, key);

    return (struct profile_label){.key = key_string, .text = profile_add_string(profile, text)};
}

static struct profile_label name_label(struct profile *profile, const char *key,
                                       const char comm[COMM_BYTES])
{
    char name[COMM_BYTES + 1] = {0};

    memcpy(name, comm, COMM_BYTES);
    /* A label with no text would read as a number. */
    return text_label(profile, key, *name ? name : FRAME_NAME_UNKNOWN);
}

static struct profile_label number_label(struct profile *profile, const char *key, uint32_t number)
{
    return (struct profile_label){.key = profile_add_string(profile, key), .number = number};
}

static struct profile_label detail_label(struct profile *profile, const struct detail_label *label,
                                         uint64_t detail)
{
    struct profile_label out = {.key = profile_add_string(profile, label->key)};

    if (label->texts && detail < label->text_count)
        out.text = profile_add_string(profile, label->texts[detail]);
    else
        out.number = (int64_t)detail;
    return out;
}

bool labeller_knows_cgroup(const struct labeller *labeller, uint64_t hash)
{
    return u64_map_get(&labeller->by_cgroup, hash) != NULL;
}

void labeller_add_cgroup(struct labeller *labeller, uint64_t hash, struct span names)
{
    struct cgroup_labels *labels = xcalloc(1, sizeof(*labels));
    AUTO_FREE char *path = cgroup_path_from_names(names);
    AUTO_FREE char *unit = cgroup_systemd_unit(path);
    char id[CONTAINER_ID_DIGITS + 1];

    labels->items[labels->len++] = text_label(labeller->profile, "cgroup", path);
    if (unit)
        labels->items[labels->len++] = text_label(labeller->profile, "systemd_unit", unit);
    if (cgroup_container_id(path, id))
        labels->items[labels->len++] = text_label(labeller->profile, "container_id", id);
    u64_map_put(&labeller->by_cgroup, hash, labels);
}

uint32_t labeller_label(struct labeller *labeller, const struct sample *head,
                        const char *executable)
{
    struct profile *profile = labeller->profile;
    const struct cgroup_labels *cgroup = u64_map_get(&labeller->by_cgroup, head->cgroup);
    struct profile_label labels[6 + ARRAY_LEN(cgroup->items)];
    size_t label_count = 0;
    const struct detail_label *detail = &labeller->measures->details[head->source];

    if (head->pid || *head->comm) {
        labels[label_count++] = number_label(profile, "pid", head->pid);
        labels[label_count++] = number_label(profile, "tid", head->tid);
        labels[label_count++] = name_label(profile, "comm", head->comm);
        labels[label_count++] = name_label(profile, "thread_comm", head->thread_comm);
        if (executable && *executable)
            labels[label_count++] = text_label(profile, "executable", executable);
        if (detail->key)
            labels[label_count++] = detail_label(profile, detail, head->detail);
    }
    for (size_t i = 0; cgroup && i < cgroup->len; i++)
        labels[label_count++] = cgroup->items[i];
    return profile_add_labels(profile, labels, label_count);
}

#include "agent/pods/pods_object.h"

#include <string.h>

json_t *pods_object_parse(struct span text)
{
    return json_loadb((const char *)text.data, text.len, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL,
                      NULL);
}

const char *pods_object_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

/* `reference` is RUNTIME://ID. */
static void put_container(struct pods_table *table, const char *reference,
                          const struct pod_names *names)
{
    const char *slash = reference ? strrchr(reference, '/') : NULL;

    if (slash && names->container)
        pods_table_put(table, slash + 1, names);
}

void pods_object_put(struct pods_table *table, const json_t *pod)
{
    static const char *const lists[] = {"containerStatuses", "initContainerStatuses",
                                        "ephemeralContainerStatuses"};
    const json_t *metadata = json_object_get(pod, "metadata");
    const json_t *annotations = json_object_get(metadata, "annotations");
    struct pod_names names = {.uid = pods_object_text(metadata, "uid"),
                              .namespace = pods_object_text(metadata, "namespace"),
                              .pod = pods_object_text(metadata, "name")};

    pods_table_put(table, names.uid, &names);
    /* The cgroup of a static pod has this in place of the UID. */
    if (pods_object_text(annotations, "kubernetes.io/config.mirror"))
        pods_table_put(table, pods_object_text(annotations, "kubernetes.io/config.hash"), &names);
    for (size_t list = 0; list < ARRAY_LEN(lists); list++) {
        const json_t *statuses = json_object_get(json_object_get(pod, "status"), lists[list]);

        for (size_t i = 0; i < json_array_size(statuses); i++) {
            const json_t *status = json_array_get(statuses, i);
            const json_t *last =
                json_object_get(json_object_get(status, "lastState"), "terminated");

            names.container = pods_object_text(status, "name");
            put_container(table, pods_object_text(status, "containerID"), &names);
            put_container(table, pods_object_text(last, "containerID"), &names);
        }
    }
}

#include "capture/sources/event/event_raw.h"

#include <bpf/btf.h>
#include <string.h>

#include "base/text.h"

#define TYPE_PREFIX "btf_trace_"
#define LIST_PREFIX EVENT_RAW_GROUP ":"

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void raw_tracepoints_list(struct name_list *out)
{
    struct btf *btf = btf__load_vmlinux_btf();

    for (uint32_t id = 1; btf && id < btf__type_cnt(btf); id++) {
        const struct btf_type *type = btf__type_by_id(btf, id);
        const char *name = btf__name_by_offset(btf, type->name_off);

        if (btf_is_typedef(type) && text_starts_with(name, TYPE_PREFIX))
            VEC_PUSH(out, xasprintf(LIST_PREFIX "%s", name + strlen(TYPE_PREFIX)));
    }
    btf__free(btf);
    VEC_SORT(out, compare_names);
}

bool raw_tracepoints_have(const struct name_list *list, const char *name)
{
    VEC_FOR_EACH(listed, list) {
        if (!strcmp(*listed + strlen(LIST_PREFIX), name))
            return true;
    }
    return false;
}

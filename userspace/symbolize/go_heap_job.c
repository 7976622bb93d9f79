#include "symbolize/go_heap_job.h"

#include "base/text.h"
#include "elf/go_heap_layout.h"
#include "elf/go_table.h"

static struct go_frame frame_at(struct go_table *table, uint64_t address)
{
    struct go_function function;
    struct go_inlined_call call;
    char name[ELF_NAME_MAX_BYTES];
    struct go_frame frame = {0};

    if (!go_table_function(table, go_table_search(table, address), &function) ||
        address - function.start >= function.end - function.start)
        return frame;

    int32_t index = go_value_at(table, &function, function.inline_indexes, address);

    if (index >= 0 && go_table_inlined_call(table, &function, (uint32_t)index, &call)) {
        function.name = call.name;
        frame.to_caller = (int32_t)(call.call_site - address);
    }
    go_table_name(table, function.name, name);
    if (!strcmp(name, "runtime.goexit"))
        frame.kind = GO_FRAME_GOEXIT;
    else if (text_starts_with(name, "runtime.") || text_starts_with(name, "internal/runtime/"))
        frame.kind = GO_FRAME_OF_RUNTIME;
    return frame;
}

struct error *go_heap_job(const int *fds, struct span input, struct bytes *reply)
{
    AUTO_ELF_FILE struct elf_file file = {0};
    struct go_heap_layout layout;

    TRY(elf_file_open(fds[0], &file));
    if (!go_module_is_present(&file))
        return NULL;

    AUTO_GO_TABLE struct go_table *table = go_table_open(&file);

    if (!table)
        return error_new("it lacks a function table of 64-bit Go 1.18 or later");
    if (!input.len) {
        TRY(go_heap_layout_find(table, &layout));
        VEC_APPEND(reply, &layout, sizeof(layout));
    }
    for (struct cursor request = cursor_over(input); cursor_left(&request);) {
        struct go_frame frame = frame_at(table, cursor_u64(&request));

        VEC_APPEND(reply, &frame, sizeof(frame));
    }
    return NULL;
}

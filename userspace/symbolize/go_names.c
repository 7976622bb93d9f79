#include "symbolize/go_names.h"

#include <stdlib.h>
#include <sys/param.h>

#include "elf/go_table.h"

struct frame_strings {
    char name[ELF_NAME_MAX_BYTES];
    char filename[ELF_NAME_MAX_BYTES];
};

struct go_names {
    struct go_table *table;
    struct frame_strings strings[NAMED_FRAMES_MAX]; /* only the pages in use are ever touched */
};

struct go_names *go_names_open(const struct elf_file *file)
{
    struct go_table *table = go_table_open(file);

    if (!table)
        return NULL;

    struct go_names *names = xreallocarray(NULL, 1, sizeof(*names));

    names->table = table;
    return names;
}

void go_names_free(struct go_names *names)
{
    if (names)
        go_table_close(&names->table);
    free(names);
}

/* Names stay as the linker has them, type arguments and all: `go build -pgo` matches those. */
static struct named_frame frame_at(struct go_table *table, const struct go_function *function,
                                   uint64_t address, const struct go_inlined_call *callee,
                                   struct frame_strings *strings)
{
    int32_t line = go_value_at(table, function, function->lines, address);

    go_table_name(table, callee->name, strings->name);
    go_table_filename(table, function, go_value_at(table, function, function->files, address),
                      strings->filename);
    return (struct named_frame){.name = strings->name,
                                .system_name = strings->name,
                                .filename = strings->filename,
                                .line = (uint32_t)MAX(line, 0),
                                .start_line = callee->start_line};
}

size_t go_names_find(struct go_names *names, uint64_t address,
                     struct named_frame frames[NAMED_FRAMES_MAX])
{
    struct go_table *table = names->table;
    struct go_function function;
    struct go_inlined_call call;
    size_t count = 0;

    if (!go_table_function(table, go_table_search(table, address), &function) ||
        address - function.start >= function.end - function.start)
        return 0;
    /* The table also lists C functions that Go's linker has placed, with no lines. */
    if (!(table->lost_parts & GO_INLINED_CALLS) &&
        go_value_at(table, &function, function.lines, address) < 0)
        return 0;
    for (int32_t index;
         (index = go_value_at(table, &function, function.inline_indexes, address)) >= 0;
         address = call.call_site) {
        if (count == NAMED_FRAMES_MAX - 1 ||
            !go_table_inlined_call(table, &function, (uint32_t)index, &call)) {
            /* Only the function itself is certain. */
            function.files = function.lines = 0;
            count = 0;
            break;
        }
        frames[count] = frame_at(table, &function, address, &call, &names->strings[count]);
        count++;
    }
    call = (struct go_inlined_call){.name = function.name, .start_line = function.start_line};
    frames[count] = frame_at(table, &function, address, &call, &names->strings[count]);
    return frames[count].name[0] ? count + 1 : 0;
}

struct error *go_names_fault(const struct go_names *names, const struct elf_file *file)
{
    return go_table_fault(names ? names->table : NULL, file);
}

#include "symbolize/named_frames.h"

#include <inttypes.h>
#include <string.h>

#include "symbolize/demangle.h"
#include "worker/wire.h"

void named_frames_put(struct bytes *out, const struct named_frame *frames, uint8_t count)
{
    size_t count_at = out->len;

    VEC_PUSH(out, 0);
    for (size_t i = 0; i < count && frames[count - 1].name[0]; i++) {
        if (!frames[i].name[0])
            continue;
        out->items[count_at]++;
        wire_put_string(out, frames[i].name);
        wire_put_string(out, frames[i].system_name);
        wire_put_string(out, frames[i].filename);
        wire_put_u32(out, frames[i].line);
        wire_put_u32(out, frames[i].column);
        wire_put_u32(out, frames[i].discriminator);
        wire_put_u32(out, frames[i].start_line);
    }
}

void named_frames_put_symbol(struct bytes *out, const char *symbol, const char *suffix)
{
    AUTO_FREE char *demangled = demangle_symbol(symbol);
    AUTO_FREE char *name = xasprintf("%s%s", demangled, suffix);
    AUTO_FREE char *system_name = xasprintf("%s%s", symbol, suffix);
    struct named_frame frame = {.name = name, .system_name = system_name, .filename = ""};

    named_frames_put(out, &frame, symbol[0] ? 1 : 0);
}

static struct named_frame take_frame(struct cursor *cursor)
{
    struct named_frame frame;

    frame.name = cursor_string(cursor);
    frame.system_name = cursor_string(cursor);
    frame.filename = cursor_string(cursor);
    frame.line = cursor_u32(cursor);
    frame.column = cursor_u32(cursor);
    frame.discriminator = cursor_u32(cursor);
    frame.start_line = cursor_u32(cursor);
    return frame;
}

struct span named_frames_take(struct cursor *cursor)
{
    size_t start = cursor->position;

    for (unsigned left = cursor_u8(cursor); left > 0; left--) {
        if (!take_frame(cursor).name[0])
            cursor_fail(cursor);
    }
    if (cursor->failed)
        return (struct span){0};
    return (struct span){cursor->data + start, cursor->position - start};
}

static struct profile_line add_line(struct profile *profile, const struct named_frame *frame)
{
    /* pprof cuts (...) and <...> out of a name that equals its system name and looks like C++. */
    bool at_risk = !strcmp(frame->name, frame->system_name) && strpbrk(frame->name, ":<>[]");
    struct profile_function function = {.start_line = frame->start_line};

    function.name = profile_add_string(profile, frame->name);
    function.system_name = at_risk ? 0 : profile_add_string(profile, frame->system_name);
    function.filename = profile_add_string(profile, frame->filename);
    return (struct profile_line){profile_add_function(profile, &function), frame->line,
                                 frame->column, frame->discriminator};
}

static struct profile_line add_unnamed_line(struct profile *profile, const char *path,
                                            uint64_t address)
{
    AUTO_FREE char *name = xasprintf("%s+0x%" PRIx64, basename(path), address);

    return add_line(profile,
                    &(struct named_frame){.name = name, .system_name = "", .filename = ""});
}

void named_frames_apply(struct span frames, const char *path, uint64_t address,
                        struct profile *profile, uint32_t location)
{
    struct profile_mapping *mapping =
        &profile->mappings.items[profile->locations.items[location].mapping];
    struct profile_line lines[NAMED_FRAMES_MAX];
    struct cursor cursor = cursor_over(frames);
    size_t count = cursor_u8(&cursor);

    for (size_t i = 0; i < count; i++) {
        struct named_frame frame = take_frame(&cursor);

        lines[i] = add_line(profile, &frame);
        mapping->has_filenames |= frame.filename[0] != '\0';
        mapping->has_line_numbers |= frame.line != 0;
    }
    if (!count)
        lines[count++] = add_unnamed_line(profile, path, address);
    mapping->has_functions = true;
    mapping->has_inline_frames |= count > 1;
    profile_set_lines(profile, location, lines, count);
}

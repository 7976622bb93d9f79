#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "runtime/luajit/build.h"
#include "runtime/luajit/entries.h"
#include "runtime/luajit/names.h"

_Static_assert(sizeof(struct luajit_layout) <= sizeof(uint64_t[RUNTIME_LAYOUT_WORDS]), "it fits");

extern const struct replay_walker luajit_walker;

/* As in luajit and libluajit-5.1.so.2. The reference Lua, as in lua5.4 and liblua.so, is too small
 * to be looked at under another name. */
static bool is_usual_file(const char *file_name)
{
    const char *name = file_name + (text_starts_with(file_name, "lib") ? strlen("lib") : 0);

    return strstr(name, "luajit") ||
           (text_starts_with(name, "lua") && !isalpha((uint8_t)name[strlen("lua")]));
}

static struct luajit_layout layout_of(const struct runtime_target *target)
{
    struct luajit_layout layout = *(const struct luajit_layout *)target->file->facts;

    layout.interpreter.start += target->load_bias;
    layout.trace_exit.start += target->load_bias;
    layout.routines.start += target->load_bias;
    return layout;
}

/* The walker reads these members of the global state at once. */
static bool suits_walker(const struct luajit_layout *layout)
{
    return layout->trace_base % sizeof(uint64_t) == 0 &&
           layout->trace_base > LUAJIT_GLOBAL_REGISTRY &&
           layout->trace_base < LUAJIT_GLOBAL_ACTIVITY + LUAJIT_GLOBAL_TAIL_BYTES;
}

static struct error *attach(const struct runtime_target *target, struct runtime_attachment *out)
{
    struct luajit_layout layout = layout_of(target);

    if (!suits_walker(&layout))
        return error_new("its global state has an unknown layout");
    memcpy(out->layout, &layout, sizeof(layout));
    out->state = luajit_names_new(&layout);
    return NULL;
}

static bool name_frame(void *state, const struct runtime_target *target,
                       const struct runtime_frame *frame, struct runtime_names *out)
{
    return luajit_names_find(state, target->memory, frame, out);
}

static void place(void *state, const struct runtime_target *target, struct runtime_stack *stack)
{
    struct luajit_layout layout = layout_of(target);

    (void)state;
    luajit_entries_place(&layout, stack);
}

static void forget(void *state)
{
    luajit_names_free(state);
}

const struct runtime_ops luajit_runtime = {
    .name = "luajit",
    .off_flag = "no-luajit",
    .title = "Lua", /* the version says which: "5.1 (LuaJIT 2.1.0-beta3)", or "5.4.4" */
    .frame_runtime = FRAME_RUNTIME_LUAJIT,
    .markers = {"luaJIT_setmode", "lua_newstate"},
    .is_usual_file = is_usual_file,
    .is_often_a_plugin = true,
    .code_ends_native_walk = true,
    .inspect = luajit_build_inspect,
    .attach = attach,
    .walker = &luajit_walker,
    .name_frame = name_frame,
    .place = place,
    .forget = forget,
};

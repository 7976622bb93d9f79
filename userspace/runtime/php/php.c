#include <string.h>

#include "runtime/php/calls.h"
#include "runtime/php/names.h"

_Static_assert(sizeof(struct php_layout) <= sizeof(uint64_t[RUNTIME_LAYOUT_WORDS]), "it fits");

extern const struct replay_walker php_walker;

/* As in php8.2, php-fpm, libphp.so and lsphp. */
static bool is_usual_file(const char *file_name)
{
    return strstr(file_name, "php");
}

static const struct php_build *build_of(const struct runtime_target *target)
{
    return (const struct php_build *)target->file->facts;
}

/* The walker loads these members from its copy of a function. */
static bool suits_walker(const struct php_layout *layout)
{
    size_t words = layout->function_ops | layout->function_source | layout->function_reserved;

    return words % sizeof(uint64_t) == 0 && layout->function_op_count % sizeof(uint32_t) == 0 &&
           (words | layout->function_op_count) < PHP_FUNCTION_MAX_BYTES;
}

static struct error *attach(const struct runtime_target *target, struct runtime_attachment *out)
{
    struct php_layout layout = build_of(target)->layout;

    if (!suits_walker(&layout))
        return error_new("what was learned from its file is malformed");
    out->is_early = !php_globals_locate(&build_of(target)->globals, target, &layout);
    if (out->is_early)
        return NULL;
    layout.engine.start += target->load_bias;
    layout.fiber_start.start += target->load_bias;
    layout.fiber_switch.start += target->load_bias;
    if (layout.loop_body)
        layout.loop_body += target->load_bias;
    for (size_t i = 0; i < PHP_LOOP_CALLERS; i++)
        layout.loop_callers[i].start += target->load_bias;
    memcpy(out->layout, &layout, sizeof(layout));
    out->state = php_names_new();
    return NULL;
}

static bool name_frame(void *state, const struct runtime_target *target,
                       const struct runtime_frame *frame, struct runtime_names *out)
{
    if (!php_names_find(state, &build_of(target)->layout, target->memory, frame, &out->lines[0]))
        return false;
    out->count = 1;
    return true;
}

static void place(void *state, const struct runtime_target *target, struct runtime_stack *stack)
{
    (void)state;
    php_calls_place(build_of(target), target->load_bias, stack);
}

static void forget(void *state)
{
    php_names_free(state);
}

const struct runtime_ops php_runtime = {
    .name = "php",
    .off_flag = "no-php",
    .title = "PHP",
    .frame_runtime = FRAME_RUNTIME_PHP,
    .markers = {"execute_ex"},
    .is_usual_file = is_usual_file,
    .inspect = php_build_inspect,
    .attach = attach,
    .walker = &php_walker,
    .name_frame = name_frame,
    .objects_come_back = true,
    .place = place,
    .forget = forget,
};

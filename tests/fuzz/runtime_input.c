#include "runtime_input.h"

#include <sys/param.h>

#include "stack_input.h"

#define MAX_NAMED_FRAMES 12

/* A read that starts in a piece gets zeros past its end, so that a length may grow. */
#ifdef __clang__
__attribute__((no_sanitize("coverage")))
#endif
static bool
read_pieces(void *context, uint64_t address, void *out, size_t len)
{
    const struct pieces *pieces = context;
    struct span best = {0};

    for (size_t i = PIECE_STACK + 1; i < pieces->len && best.len < len; i++) {
        const struct piece *piece = &pieces->items[i];
        uint64_t offset = address - piece->address;

        if (offset < piece->bytes.len && piece->bytes.len - offset > best.len)
            best = (struct span){piece->bytes.data + offset, piece->bytes.len - offset};
    }
    memset(out, 0, len);
    if (best.len)
        memcpy(out, best.data, MIN(len, best.len));
    return best.len || !len;
}

static const struct unwind_rule *no_rule(void *context, uint64_t address, uint32_t *reason)
{
    static const struct unwind_rule rule = {.kind = RULE_NONE};

    (void)context, (void)address;
    *reason = STACK_UNFINISHED;
    return &rule;
}

static void renew_budget(struct target_memory *memory)
{
    memory->bytes_left = 8 * MIB;
    memory->reads_left = 8192;
}

static bool name(const struct runtime_sample *sample, void *state,
                 const struct runtime_target *target, const struct runtime_frame *frame)
{
    const struct runtime_ops *ops = runtimes[sample->runtime];
    static struct runtime_names names;

    memset(&names, 0, sizeof(names));
    renew_budget(target->memory);
    if (!ops->name_frame(state, target, frame, &names))
        return false;
    REQUIRE(names.count <= RUNTIME_MAX_INLINED);
    for (const struct runtime_line *line = names.lines; line < names.lines + names.count; line++) {
        REQUIRE(memchr(line->function, 0, RUNTIME_TEXT_BYTES) &&
                memchr(line->file, 0, RUNTIME_TEXT_BYTES));
        if (sample->functions) {
            VEC_APPEND(sample->functions, line->function, strlen(line->function));
            VEC_PUSH(sample->functions, '\n');
        }
    }
    return true;
}

static size_t walk(const struct runtime_sample *sample, const struct runtime_target *target,
                   const struct runtime_attachment *attachment)
{
    const struct runtime_ops *ops = runtimes[sample->runtime];
    const struct replay_runtime runtime = {ops->walker, attachment->layout, sample->read,
                                           sample->context};
    struct stack_input input;
    AUTO_FREE struct stack_copy *copy = stack_input_copy(sample->stack, &input);
    struct walk_state state = copy->state;
    struct replay_progress progress = {0};
    struct replay_frames native = {0};
    size_t named = 0;

    replay_walk_heap(copy, input.thread_pointer, &runtime, &progress);

    uint32_t end = replay_walk_runtime(copy, &state, &native, no_rule, NULL, &runtime, &progress);
    AUTO_FREE bool *is_hidden = xcalloc(native.len, sizeof(bool));

    REQUIRE(end != STACK_UNFINISHED && progress.frames.len <= RUNTIME_MAX_FRAMES);
    for (size_t i = 0; i < MIN(progress.frames.len, MAX_NAMED_FRAMES); i++)
        named += name(sample, attachment->state, target, &progress.frames.items[i]);
    if (ops->place)
        ops->place(attachment->state, target,
                   &(struct runtime_stack){native.callers, is_hidden, native.len,
                                           end == STACK_WHOLE, progress.frames.items,
                                           progress.frames.len, NULL, NULL});
    VEC_FREE(&progress.frames);
    return named;
}

size_t runtime_sample_replay(const struct runtime_sample *sample)
{
    const struct runtime_ops *ops = runtimes[sample->runtime];
    struct target_memory memory = {.read = sample->read, .context = sample->context};
    const struct runtime_target target = {&sample->file, sample->load_bias, &memory};
    struct runtime_attachment attachment = {0};

    renew_budget(&memory);

    bool is_attached = fuzz_succeeds(ops->attach(&target, &attachment)) && !attachment.is_early;
    size_t named = is_attached ? walk(sample, &target, &attachment) : 0;

    if (ops->forget && (attachment.state || is_attached))
        ops->forget(attachment.state);
    return named;
}

size_t runtime_input_replay(struct span input, struct bytes *functions)
{
    AUTO_VEC struct pieces pieces = {0};

    pieces_parse(input, &pieces);
    if (pieces.len < PIECE_MEMORY)
        return 0;

    struct runtime_sample sample = {.runtime = pieces.items[PIECE_FACTS].address % RUNTIME_COUNT,
                                    .load_bias = pieces.items[PIECE_STACK].address,
                                    .stack = pieces.items[PIECE_STACK].bytes,
                                    .read = read_pieces,
                                    .context = &pieces,
                                    .functions = functions};

    pieces_copy(&pieces, PIECE_FACTS, sample.file.facts, sizeof(sample.file.facts));
    return runtime_sample_replay(&sample);
}

bool runtime_functions_hold_chain(struct span functions)
{
    static const char *const chain[] = {"inner", "middle", "outer"};

    for (size_t i = 0; i < ARRAY_LEN(chain); i++) {
        const uint8_t *found =
            functions.len ? memmem(functions.data, functions.len, chain[i], strlen(chain[i]))
                          : NULL;

        if (!found)
            return false;
        functions = (struct span){found, functions.len - (size_t)(found - functions.data)};
    }
    return true;
}

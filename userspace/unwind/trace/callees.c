#include "unwind/trace/callees.h"

#include <fnmatch.h>
#include <sys/param.h>

#include "elf/plt.h"

#define MAX_DEPTH 8
#define SEARCH_MAX_BLOCKS 192
#define BLOCK_MAX_INSTRUCTIONS 1024
#define MAX_NAMES_READ 256
#define MAX_RELOCATION_BYTES_READ (128 * MIB) /* each name may take a pass over all */

/* The functions of the C and C++ run-time libraries that are declared not to return. */
static const char *const noreturn_names[] = {
    "abort",
    "exit",
    "_[eE]xit",
    "quick_exit",
    "pthread_exit",
    "thrd_exit",
    "err",
    "errx",
    "verr",
    "verrx",
    "*longjmp*",
    "__assert*",
    "__*_fail",
    "__pthread_unwind*",
    "_Unwind_Resume",
    "__cxa_*throw*",
    "__cxa_bad_*",
    "__cxa_call_*",
    "__cxa_*_virtual",
    "_ZSt*__throw_*",
    "_ZSt*__glibcxx_assert_fail*",
    "_ZSt9terminatev",
    "_ZSt10unexpectedv",
    "_ZSt17rethrow_exception*",
};

/* The map's values point here. */
static enum return_odds all_odds[] = {NEVER_RETURNS, LIKELY_RETURNS, RETURNS};

struct block {
    uint64_t address;
    struct value callee; /* of the call that it follows */
    bool follows_call;
    bool is_done;
    struct frame frame;
};

struct search {
    struct block blocks[SEARCH_MAX_BLOCKS];
    size_t count;
    enum return_odds best;
};

struct value callee_of(const struct frame *frame, const struct instruction *instruction,
                       uint64_t address)
{
    if (instruction->via != NO_REGISTER)
        return frame_value(frame, instruction->via);
    return (struct value){VALUE_NUMBER,
                          .number = (int64_t)(address + (uint64_t)(int64_t)instruction->distance)};
}

bool callee_is_import(const struct machine_code *region, struct value callee)
{
    return callee.kind == VALUE_POINTER && (uint64_t)callee.number >= region->got_start &&
           (uint64_t)callee.number < region->got_end;
}

static enum return_odds judge_import(struct callees *callees, uint64_t got_slot)
{
    const struct elf_file *file = callees->reader->region->segment.file;
    char name[ELF_NAME_MAX_BYTES];
    uint64_t relocation_bytes = 0;

    VEC_FOR_EACH(section, &file->sections)
        relocation_bytes += section->sh_type == SHT_RELA ? (uint32_t)section->sh_size : 0;
    if (++callees->names_read > MAX_NAMES_READ ||
        callees->names_read * relocation_bytes > MAX_RELOCATION_BYTES_READ)
        return NEVER_RETURNS;
    plt_slot_name(file, got_slot, name);
    for (size_t i = 0; i < ARRAY_LEN(noreturn_names); i++) {
        if (!fnmatch(noreturn_names[i], name, 0))
            return NEVER_RETURNS;
    }
    return LIKELY_RETURNS;
}

static struct block *add_block(struct search *search, uint64_t address, const struct block *from)
{
    for (size_t i = 0; i < search->count; i++) {
        if (search->blocks[i].address == address && !search->blocks[i].follows_call)
            return NULL;
    }
    if (search->count == SEARCH_MAX_BLOCKS)
        return NULL;
    search->blocks[search->count] = (struct block){address, .frame = from->frame};
    return &search->blocks[search->count++];
}

/* Blocks that follow a call come last: judging that call is another search. */
static struct block *next_block(struct search *search)
{
    struct block *found = NULL;

    for (struct block *block = search->blocks; block < search->blocks + search->count; block++) {
        if (!block->is_done && search->best != RETURNS &&
            (!found || (found->follows_call && !block->follows_call)))
            found = block;
    }
    return found;
}

static enum return_odds judge(struct callees *callees, struct value callee, int depth);

// NOLINTBEGIN(misc-no-recursion): up to MAX_DEPTH
static enum return_odds judge_exit(struct callees *callees, const struct frame *frame,
                                   struct value target, int depth)
{
    /* A return with another depth is the next function's. */
    if (target.kind == VALUE_CALLERS)
        return frame_is_level(frame, 0) ? RETURNS : NEVER_RETURNS;
    if (target.kind == VALUE_ENTRY)
        return LIKELY_RETURNS;
    return frame_is_bare(frame) ? judge(callees, target, depth + 1) : NEVER_RETURNS;
}

static void follow_block(struct callees *callees, struct search *search, struct block *block,
                         int depth)
{
    struct frame *frame = &block->frame;
    uint64_t address = block->address;

    for (int count = 0; count < BLOCK_MAX_INSTRUCTIONS; count++) {
        struct instruction instruction = code_reader_decode(callees->reader, address);

        if (frame->rule.kind == RULE_UNKNOWN || !frame_apply(frame, &instruction, address) ||
            instruction.flow >= FLOW_TRAP)
            return;

        struct value target = callee_of(frame, &instruction, address);

        address += instruction.len;
        if (instruction.flow == FLOW_CALL) {
            frame_return_from_call(frame);
            block = add_block(search, address, block);
            if (block) {
                block->callee = target;
                block->follows_call = true;
            }
            return;
        }
        if (instruction.flow >= FLOW_BRANCH && instruction.via == NO_REGISTER) {
            add_block(search, (uint64_t)target.number, block);
        } else if (instruction.flow >= FLOW_JUMP) {
            enum return_odds odds = instruction.flow == FLOW_RETURN && target.kind != VALUE_CALLERS
                                        ? NEVER_RETURNS
                                        : judge_exit(callees, frame, target, depth);

            search->best = MAX(search->best, odds);
        }
        if (instruction.flow >= FLOW_JUMP)
            return;
    }
    search->best = MAX(search->best, LIKELY_RETURNS);
}

static enum return_odds judge_function(struct callees *callees, uint64_t address, int depth)
{
    AUTO_FREE struct search *search = xreallocarray(NULL, 1, sizeof(*search));
    struct block *block;

    search->count = 0;
    search->best = NEVER_RETURNS;
    add_block(search, address, &(struct block){.frame = frame_at_entry()});
    while ((block = next_block(search))) {
        block->is_done = true;
        if (block->follows_call && judge(callees, block->callee, depth + 1) == NEVER_RETURNS)
            continue;
        follow_block(callees, search, block, depth);
    }
    return search->best;
}

static enum return_odds judge(struct callees *callees, struct value callee, int depth)
{
    uint64_t address = (uint64_t)callee.number;
    bool is_local = callee.kind == VALUE_NUMBER && code_reader_has(callees->reader, address);

    if (!is_local && !callee_is_import(callees->reader->region, callee))
        return LIKELY_RETURNS;

    const enum return_odds *known = u64_map_get(&callees->verdicts, address);

    if (known || depth > MAX_DEPTH)
        return known ? *known : LIKELY_RETURNS;
    /* For a recursive call. */
    u64_map_put(&callees->verdicts, address, &all_odds[LIKELY_RETURNS]);

    enum return_odds odds =
        is_local ? judge_function(callees, address, depth) : judge_import(callees, address);

    u64_map_put(&callees->verdicts, address, &all_odds[odds]);
    return odds;
}
// NOLINTEND(misc-no-recursion)

enum return_odds callees_judge(struct callees *callees, struct value callee)
{
    return judge(callees, callee, 0);
}

void callees_free(struct callees *callees)
{
    u64_map_free(&callees->verdicts);
}

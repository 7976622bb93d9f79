/* What a worker that has been taken over could send to its parent. The first piece says which
 * job it answers, and is a stack too. */

#include <fcntl.h>

#include "base/file.h"
#include "debuginfo/binary_search.h"
#include "debuginfo/companion_server.h"
#include "elf_input.h"
#include "profile/profile.h"
#include "stack_input.h"
#include "symbolize/answer_cache.h"
#include "symbolize/code/function_list.h"
#include "symbolize/code/functions_job.h"
#include "symbolize/elf_names.h"
#include "symbolize/identify_job.h"
#include "symbolize/kernel/kernel_names.h"
#include "symbolize/named_frames.h"
#include "symbolize/table_job.h"
#include "worker/wire.h"

#define ADDRESS_COUNT 48
#define KERNEL_START 0xffffffff81000000

enum {
    NAMES,
    KERNEL_NAMES,
    FUNCTIONS,
    TABLE,
    IDENTITY,
    QUESTIONS,
    KIND_COUNT
};

static const struct debug_search no_folders;

static struct profile *profile_of_addresses(uint64_t start, enum frame_kind kind,
                                            uint32_t *locations)
{
    struct profile *profile = profile_new();
    uint32_t mapping = profile_add_mapping(
        profile, &(struct profile_mapping){.start = start, .limit = UINT64_MAX});

    VEC_PUSH(&profile->sample_types,
             {profile_add_string(profile, "samples"), profile_add_string(profile, "count")});
    for (uint64_t i = 0; i < ADDRESS_COUNT; i++)
        locations[i] = profile_add_location(profile, mapping, start + 16 * i, kind);
    return profile;
}

static void take_names(struct span reply)
{
    uint32_t locations[ADDRESS_COUNT];
    AUTO_PROFILE struct profile *profile = profile_of_addresses(0x1000, FRAME_NATIVE, locations);
    AUTO_VEC struct u64_list offsets = {0};
    struct cached_file file = {0};
    const char *warning;

    for (uint64_t i = 0; i < ADDRESS_COUNT; i++)
        VEC_PUSH(&offsets, i);
    REQUIRE(cached_file_absorb(&file, &offsets, reply, &warning) == (file.answers.len > 0));
    for (size_t i = 0; i < file.answers.len; i++) {
        const struct answer *answer = cached_file_find(&file, i);

        named_frames_apply(cached_file_frames(&file, answer), "/a", answer->address, profile,
                           locations[i]);
    }
    REQUIRE_OK(profile_check(profile));
    cached_file_forget_answers(&file);
    free(file.build_id);
}

static void take_kernel_names(struct span reply)
{
    uint32_t locations[ADDRESS_COUNT];
    AUTO_PROFILE struct profile *profile =
        profile_of_addresses(KERNEL_START, FRAME_KERNEL, locations);
    AUTO(kernel_names_free) struct kernel_names names = {.build_id = "ab"};

    kernel_names_absorb(&names, reply);
    kernel_names_apply(&names, profile, locations, ADDRESS_COUNT);
    REQUIRE_OK(profile_check(profile));
}

static void take_functions(struct span reply)
{
    AUTO(function_list_free) struct function_list list = {0};

    VEC_APPEND(&list.reply, reply.data, reply.len);
    if (!function_list_parse(&list))
        return;
    VEC_FOR_EACH(function, &list.functions) {
        function_naming(function, list.functions.items[0].signature);
        function_naming(function, "realigns@@V1");
    }
}

static void ignore_stale(void *context, const char *path)
{
    (void)context, (void)path;
}

static char *find_no_download(void *context, const char *build_id)
{
    (void)context;
    REQUIRE(!build_id[strspn(build_id, "0123456789abcdef")]);
    return NULL;
}

/* The binary's root holds no ELF file, so no question may lead to one. */
static void take_questions(const struct pieces *pieces)
{
    AUTO_FD int root_fd = open(fuzz_scratch(), O_PATH | O_CLOEXEC);
    AUTO(companion_server_free)
    struct companion_server server = {.origin = {&no_folders, -1, root_fd, "/bin/a"},
                                      .find_download = find_no_download,
                                      .on_stale = ignore_stale};

    for (size_t i = 1; i < pieces->len; i++) {
        AUTO_FD int fd = companion_server_answer(&server, pieces->items[i].bytes);

        REQUIRE(fd < 0 || strstr(server.last_offered, "/usr/lib/debug/"));
    }
}

static void take_identity(struct span reply)
{
    const struct debug_origin origin = {&no_folders, -1, AT_FDCWD, "/bin/a"};
    struct binary_search *search = binary_search_new(&origin, "abcd");
    AUTO_FD int fd = binary_search_accept(search, reply);

    REQUIRE(fd < 0 || !memcmp(reply.data, "abcd", 5));
    binary_search_free(search);
}

void fuzz_one(struct span input)
{
    AUTO_VEC struct pieces pieces = {0};

    pieces_parse(input, &pieces);
    if (pieces.len < 2)
        return;

    uint64_t kind = pieces.items[0].address % KIND_COUNT;
    struct span reply = pieces.items[1].bytes;
    AUTO_FREE struct unwind_table *table = kind == TABLE ? unwind_table_decode(reply) : NULL;

    if (table)
        stack_input_walk(pieces.items[0].bytes, table);
    else if (kind == NAMES)
        take_names(reply);
    else if (kind == KERNEL_NAMES)
        take_kernel_names(reply);
    else if (kind == FUNCTIONS)
        take_functions(reply);
    else if (kind == IDENTITY)
        take_identity(reply);
    else if (kind == QUESTIONS)
        take_questions(&pieces);
}

static void seed_reply(unsigned kind, struct bytes *reply, size_t skipped)
{
    AUTO_BYTES struct bytes seed = {0};
    AUTO_BYTES struct bytes stack = {0};

    if (kind == TABLE)
        stack_input_seed(&stack);
    pieces_append(&seed, kind, bytes_span(&stack));
    for (int i = 0; i < (kind == QUESTIONS ? 2 : 1); i++)
        pieces_append(&seed, 0, (struct span){reply->items + skipped, reply->len - skipped});
    seed_write(bytes_span(&seed));
    reply->len = 0;
}

static void seed_jobs(const char *path, struct span content)
{
    const struct span zeros = {(const uint8_t[5]){0}, 5};
    AUTO_VEC struct u64_list offsets = {0};
    AUTO_BYTES struct bytes reply = {0};
    int fd = fuzz_file(content);

    (void)path;
    elf_input_offsets(fd, &offsets);
    REQUIRE_OK(
        elf_names_job(&fd, (struct span){(uint8_t *)offsets.items, 8 * offsets.len}, &reply));
    seed_reply(NAMES, &reply, 0);
    REQUIRE_OK(table_job(&fd, zeros, &reply));
    seed_reply(TABLE, &reply, sizeof(uint32_t));
    if (fuzz_succeeds(functions_job(&fd, zeros, &reply)))
        seed_reply(FUNCTIONS, &reply, 0);
}

void fuzz_make_seeds(void)
{
    AUTO_BYTES struct bytes reply = {0};

    seed_each_fixture("elf-*", seed_jobs);
    wire_put_u64(&reply, KERNEL_START);
    for (uint64_t i = 0; i < 3; i++) {
        wire_put_u64(&reply, KERNEL_START + 64 * i);
        wire_put_u64(&reply, KERNEL_START + 64 * i + 48);
        wire_put_u64(&reply, i);
        named_frames_put_symbol(&reply, "read", "");
    }
    seed_reply(KERNEL_NAMES, &reply, 0);
    VEC_APPEND(&reply, "abcd\0\177ELF", 9);
    seed_reply(IDENTITY, &reply, 0);
    for (uint32_t kind = 0; kind <= COMPANION_SPLIT_UNIT; kind++) {
        wire_put_u32(&reply, COMPANION_FIRST);
        wire_put_u32(&reply, kind);
        wire_put_string(&reply, "abcdef0123456789");
        wire_put_string(&reply, kind ? "/usr/lib/debug/.dwz/../a.dwo" : "a.debug");
        seed_reply(QUESTIONS, &reply, 0);
    }
}

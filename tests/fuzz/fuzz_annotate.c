/* `annotate` and all that its workers write to their sockets: the framing of messages, a function's
 * code, and its names. The first piece holds the sampled offsets; each other one is one worker's.
 */

#include <sys/socket.h>

#include "base/cursor.h"
#include "base/file.h"
#include "cli/commands/annotate/code.h"
#include "elf_input.h"
#include "symbolize/code/code_job.h"
#include "symbolize/elf_names.h"
#include "worker/wire.h"
#include "worker/worker.h"
#include "worker/worker_process.h"

#define REQUEST_MAX_BYTES (64 * KIB)

static struct pieces streams;
static size_t started_count;
static struct u64_list peers; /* the other end of each worker's socket, by its number less one */
static struct bytes last_request;

/* These two stand in for worker/worker_process.c. A worker says its piece, and hangs up. */
struct error *worker_process_start(struct worker_process *process)
{
    int ends[2];

    if (++started_count >= streams.len)
        return error_new("cannot start the worker process");

    struct span stream = streams.items[started_count].bytes;

    REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    REQUIRE(fds_send(ends[1], stream, NULL, 0, MSG_DONTWAIT) >= 0 && !shutdown(ends[1], SHUT_WR));
    VEC_PUSH(&peers, (uint64_t)ends[1]);
    process->socket = ends[0];
    process->pid = (pid_t)peers.len;
    return NULL;
}

void worker_process_kill(struct worker_process *process)
{
    if (!process->pid)
        return;

    AUTO_FD int peer = (int)peers.items[process->pid - 1];

    fd_close(&process->socket);
    process->pid = 0;
    if (started_count + 1 == streams.len && !last_request.len) {
        VEC_RESERVE(&last_request, REQUEST_MAX_BYTES);

        ssize_t len = recv(peer, last_request.items, REQUEST_MAX_BYTES, MSG_DONTWAIT);

        last_request.len = len < 0 ? 0 : (size_t)len;
    }
}

static void check_rows(const struct code_listing *listing)
{
    size_t location_count = listing->names->locations.len;

    VEC_FOR_EACH(row, &listing->rows) {
        REQUIRE(row->len > 0 && row->file_offset + row->len > row->file_offset);
        REQUIRE(row->location < location_count);
        REQUIRE(row->target_location < location_count || row->target_location == UINT32_MAX);
    }
}

/* Returns whether the first instruction has got a source line. */
static bool list_code(struct span input)
{
    AUTO_PROFILE struct profile *profile = profile_new();
    AUTO(annotation_free) struct annotation annotation = {0};
    AUTO(code_listing_free) struct code_listing listing = {0};
    AUTO_VEC struct u64_list offsets = {0};

    streams.len = peers.len = last_request.len = started_count = 0;
    pieces_parse(input, &streams);
    if (!streams.len)
        return false;
    for (struct cursor cursor = cursor_over(streams.items[0].bytes); cursor_left(&cursor);)
        VEC_PUSH(&offsets, cursor_u64(&cursor));
    u64_list_sort_unique(&offsets);
    VEC_FOR_EACH(offset, &offsets)
        VEC_PUSH(&annotation.addresses, {.file_offset = *offset, .share.self = 1});
    if (!fuzz_succeeds(code_listing_read(
            profile, &annotation, &(struct code_config){.binary = fuzz_file_path()}, &listing)))
        return false;
    REQUIRE(listing.rows.len || listing.absence);
    if (!listing.rows.len)
        return false;
    check_rows(&listing);

    const struct profile_location *first =
        &listing.names->locations.items[listing.rows.items[0].location];

    return first->line_count && listing.names->lines.items[first->first_line].line;
}

void fuzz_one(struct span input)
{
    list_code(input);
}

static void put_message(struct bytes *stream, enum wire_status status, struct span body)
{
    wire_put_u32(stream, status);
    wire_put_u32(stream, (uint32_t)body.len);
    VEC_APPEND(stream, body.data, body.len);
}

static void append_stream(struct bytes *seed, struct span question, enum wire_status status,
                          struct span body)
{
    AUTO_BYTES struct bytes stream = {0};

    if (question.len)
        put_message(&stream, WIRE_QUESTION, question);
    put_message(&stream, status, body);
    pieces_append(seed, 0, bytes_span(&stream));
}

static void seed_listing(const char *path, struct span content)
{
    AUTO_VEC struct u64_list offsets = {0};
    AUTO_BYTES struct bytes seed = {0};
    AUTO_BYTES struct bytes code = {0};
    AUTO_BYTES struct bytes names = {0};
    int fd = fuzz_file(content);

    (void)path;
    elf_input_offsets(fd, &offsets);

    struct span sampled = {(const uint8_t *)(offsets.items + offsets.len / 2), 16};

    REQUIRE_OK(code_job(&fd, sampled, &code));

    /* With no build ID to search by, the next job is the one for names. */
    size_t id_len = strlen((const char *)code.items);

    pieces_append(&seed, 0, sampled);
    append_stream(&seed, (struct span){0}, WIRE_OK,
                  (struct span){code.items + id_len, code.len - id_len});

    /* A second worker that fails shows what it would be asked. */
    size_t first_len = seed.len;

    append_stream(&seed, fuzz_span("?"), WIRE_ERROR, fuzz_span("bad \033[1m\xff"));
    seed_write(bytes_span(&seed));
    REQUIRE(!list_code(bytes_span(&seed)) && last_request.len > sizeof(struct wire_header));

    struct cursor request = cursor_over(bytes_span(&last_request));

    REQUIRE(cursor_u32(&request) == WORKER_JOB_ELF_NAMES);
    REQUIRE_OK(elf_names_job(&fd, cursor_span(&request, cursor_u32(&request)), &names));
    seed.len = first_len;
    append_stream(&seed, (struct span){0}, WIRE_OK, bytes_span(&names));
    REQUIRE(list_code(bytes_span(&seed)));
    seed_write(bytes_span(&seed));
}

void fuzz_make_seeds(void)
{
    seed_each_fixture("dwarf-[45]", seed_listing);
}

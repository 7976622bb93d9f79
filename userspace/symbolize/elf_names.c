/* Go's own table names Go code. Elsewhere a symbol names the outermost frame, so that a function
 * has one name with and without debug information, and DWARF adds lines and inlined calls. */
#include "symbolize/elf_names.h"

#include <malloc.h>
#include <sys/param.h>

#include "elf/symbol_units.h"
#include "symbolize/demangle.h"
#include "symbolize/dwarf/debug_file.h"
#include "symbolize/dwarf/source.h"
#include "symbolize/go_names.h"
#include "symbolize/named_frames.h"
#include "unwind/cfi_file.h"
#include "worker/wire.h"

#define FRAMES_MAX_BYTES (256 * KIB)
#define ENOUGH_REPLY_BYTES (ELF_NAMES_MAX_REPLY_BYTES - 2 * FRAMES_MAX_BYTES)

/* About what one reply holds with inlined calls. What is looked up beyond that is thrown away. */
#define OFFSETS_WITH_DWARF 2048

/* The next job would only fault these pages in again. */
#define KEPT_HEAP_BYTES (1 * MIB)

/* In order of preference: the binary's own symbols are the public ones. */
enum {
    BINARY,
    DEBUG_FILE,
    MINI_DEBUG,
    FILE_COUNT
};

struct job {
    struct elf_file files[FILE_COUNT];
    struct symbol_match *matches[FILE_COUNT]; /* for each address; NULL without that file */
    struct u64_list addresses;
    uint64_t *function_starts;
    struct go_names *go;
    bool reads_dwarf;
    struct u64_list native; /* the addresses that DWARF may know */
    struct source_batch source;
    struct intern symbols;
    VEC(char *) demangled; /* for each of `symbols` */
    struct error *damage;  /* the first */
};

static void job_release(struct job *job)
{
    if (job->go)
        go_names_free(job->go);
    elf_file_close(&job->files[BINARY]);
    debug_file_close(&job->files[DEBUG_FILE]);
    debug_file_close(&job->files[MINI_DEBUG]);
    for (size_t i = 0; i < FILE_COUNT; i++)
        free(job->matches[i]);
    VEC_FREE(&job->addresses);
    free(job->function_starts);
    VEC_FREE(&job->native);
    source_batch_free(&job->source);
    intern_free(&job->symbols);
    VEC_FOR_EACH(name, &job->demangled)
        free(*name);
    VEC_FREE(&job->demangled);
    error_free(job->damage);
    if (job->reads_dwarf || mallinfo2().arena > KEPT_HEAP_BYTES)
        malloc_trim(0);
}

static void note_damage(struct job *job, struct error *damage)
{
    if (job->damage)
        error_free(damage);
    else
        job->damage = damage;
}

static void find_function_starts(struct job *job)
{
    AUTO_CFI_FILE struct cfi_file cfi = {0};

    job->function_starts = xcalloc(job->addresses.len, sizeof(*job->function_starts));
    if (job->files[BINARY].is_debug_only)
        return;
    cfi_file_open(&job->files[BINARY], &cfi);
    cfi_file_function_starts(&cfi, &job->addresses, job->function_starts);
}

static void search_symbols(struct job *job, size_t file)
{
    job->matches[file] = xcalloc(job->addresses.len, sizeof(struct symbol_match));
    note_damage(job, symbol_search(&job->files[file], &job->addresses, job->function_starts,
                                   job->matches[file]));
}

static void search_debug_information(struct job *job)
{
    struct elf_file *files = job->files;
    struct named_frame frames[NAMED_FRAMES_MAX];
    bool lacks_names = false;

    for (size_t i = 0; i < job->addresses.len; i++) {
        uint64_t address = job->addresses.items[i];

        if (job->matches[BINARY][i].is_plt_stub ||
            (job->go && go_names_find(job->go, address, frames)))
            continue;
        VEC_PUSH(&job->native, address);
        lacks_names |= !job->matches[BINARY][i].name_offset;
    }
    if (!job->native.len || !(lacks_names || job->reads_dwarf))
        return;
    if (!source_is_described(&files[BINARY]) && debug_file_open(&files[BINARY], &files[DEBUG_FILE]))
        search_symbols(job, DEBUG_FILE);
    if (!symbol_table_full(&files[DEBUG_FILE]).symbols.size_bytes) {
        note_damage(job, debug_file_open_mini(&files[BINARY], &files[MINI_DEBUG]));
        if (files[MINI_DEBUG].sections.len)
            search_symbols(job, MINI_DEBUG);
    }
    if (!job->reads_dwarf)
        return;
    job->source.addresses = &job->native;
    note_damage(job, source_batch_resolve(&job->source,
                                          &files[job->matches[DEBUG_FILE] ? DEBUG_FILE : BINARY]));
}

/* DWARF tells static namesakes apart by their files. Where it is not read, the symbols must. */
static void search_units(struct job *job)
{
    bool lacks_file = !job->reads_dwarf && job->native.len;

    for (size_t i = 0; job->reads_dwarf && i < job->native.len; i++)
        lacks_file |= !job->source.places[i].position.file;
    for (size_t file = 0; lacks_file && file < FILE_COUNT; file++) {
        if (job->matches[file])
            symbol_units_find(&job->files[file], &job->addresses, job->matches[file]);
    }
}

static struct named_frame make_frame(struct job *job, const char *symbol,
                                     struct source_position position, uint32_t start_line)
{
    uint32_t number = intern_add(&job->symbols, symbol, strlen(symbol) + 1);

    if (number == job->demangled.len)
        VEC_PUSH(&job->demangled, demangle_symbol(symbol));
    return (struct named_frame){.name = job->demangled.items[number],
                                .system_name = symbol,
                                .filename = position.file ?: "",
                                .line = position.line,
                                .column = position.column,
                                .discriminator = position.discriminator,
                                .start_line = start_line};
}

static void put_native_frames(struct job *job, const struct source_place *place, const char *symbol,
                              struct bytes *out)
{
    struct named_frame frames[NAMED_FRAMES_MAX];
    const struct source_scope *scopes = job->source.scopes.items;
    const struct source_scope *scope = &scopes[place->scope];
    struct source_position position = place->position;
    size_t count = 0, bytes = 0;

    for (; scope->caller; position = scope->call, scope = &scopes[scope->caller]) {
        if (!scope->name || count == NAMED_FRAMES_MAX - 1 || bytes > FRAMES_MAX_BYTES)
            continue;
        frames[count] = make_frame(job, scope->name, position, scope->start_line);
        bytes += strlen(frames[count].name) + strlen(scope->name) + strlen(frames[count].filename);
        count++;
    }
    symbol = symbol[0] ? symbol : scope->name;
    if (symbol)
        frames[count++] = make_frame(job, symbol, position, scope->start_line);
    named_frames_put(out, frames, symbol ? count : 0);
}

static void put_frames(struct job *job, size_t index, struct bytes *out)
{
    uint64_t address = job->addresses.items[index];
    size_t native = u64_list_lower_bound(&job->native, address);
    bool is_native = native < job->native.len && job->native.items[native] == address;
    struct named_frame frames[NAMED_FRAMES_MAX];
    size_t count = job->go && !is_native ? go_names_find(job->go, address, frames) : 0;
    char symbol[ELF_NAME_MAX_BYTES], unit[ELF_NAME_MAX_BYTES];

    if (count) {
        named_frames_put(out, frames, count);
        return;
    }
    symbol[0] = unit[0] = '\0';
    for (size_t file = 0; file < FILE_COUNT && !symbol[0]; file++) {
        if (!job->matches[file])
            continue;

        struct symbol_match match = job->matches[file][index];

        symbol_match_name(&job->files[file], match, symbol);
        if (match.unit_offset)
            symbol_match_name(&job->files[file],
                              (struct symbol_match){.name_offset = match.unit_offset}, unit);
    }

    const struct source_place *place =
        is_native && job->reads_dwarf ? &job->source.places[native] : NULL;

    if (place && (!unit[0] || place->scope || place->position.file)) {
        put_native_frames(job, place, symbol, out);
    } else if (unit[0]) {
        frames[0] = make_frame(job, symbol, (struct source_position){.file = unit}, 0);
        named_frames_put(out, frames, 1);
    } else {
        named_frames_put_symbol(out, symbol, is_native ? "" : "@plt");
    }
}

static void put_answers(struct job *job, struct span input, struct bytes *reply)
{
    AUTO_BYTES struct bytes frames = {0};
    size_t previous_at = 0, previous_len = 0;

    for (struct cursor offsets = cursor_over(input);
         cursor_left(&offsets) && reply->len < ENOUGH_REPLY_BYTES;) {
        uint64_t address = cursor_u64(&offsets);

        frames.len = 0;
        if (elf_file_offset_to_address(&job->files[BINARY], address, &address)) {
            size_t i = u64_list_lower_bound(&job->addresses, address);

            put_frames(job, i, &frames);
            address = job->function_starts[i] ?: address;
        } else {
            named_frames_put(&frames, NULL, 0);
        }

        bool repeats = frames.len == previous_len &&
                       !memcmp(frames.items, reply->items + previous_at, frames.len);

        wire_put_u64(reply, address);
        VEC_PUSH(reply, repeats);
        if (!repeats) {
            previous_at = reply->len;
            previous_len = frames.len;
            VEC_APPEND(reply, frames.items, frames.len);
        }
    }
}

static struct error *run(int fd, struct span input, bool reads_dwarf, struct bytes *reply)
{
    AUTO(job_release) struct job job = {.reads_dwarf = reads_dwarf};
    struct elf_file *binary = &job.files[BINARY];
    char build_id[ELF_BUILD_ID_TEXT_BYTES];

    TRY(elf_file_open(fd, binary));
    if (reads_dwarf && source_is_quick_to_open(binary))
        input.len = MIN(input.len, OFFSETS_WITH_DWARF * sizeof(uint64_t));
    for (struct cursor offsets = cursor_over(input); cursor_left(&offsets);) {
        uint64_t address;

        if (elf_file_offset_to_address(binary, cursor_u64(&offsets), &address))
            VEC_PUSH(&job.addresses, address);
    }
    u64_list_sort_unique(&job.addresses);
    job.go = go_names_open(binary);
    note_damage(&job, go_names_fault(job.go, binary));
    find_function_starts(&job);
    search_symbols(&job, BINARY);
    search_debug_information(&job);
    search_units(&job);

    elf_file_build_id(binary, build_id);
    wire_put_string(reply, build_id);
    wire_put_string(reply, job.damage ? job.damage->message : "");
    put_answers(&job, input, reply);
    return NULL;
}

struct error *elf_names_job(const int *fds, struct span input, struct bytes *reply)
{
    return run(fds[0], input, true, reply);
}

struct error *elf_symbols_job(const int *fds, struct span input, struct bytes *reply)
{
    return run(fds[0], input, false, reply);
}

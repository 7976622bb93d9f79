/* Writes a perf.data file, with what the installed perf cannot be made to record on demand. */
#pragma once

#include <sys/param.h>
#include <zstd.h>

#include "recording/record_stream.h"
#include "worker/wire.h"

#define MADE_FIELDS                                                                                \
    (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |                \
     PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN)
#define MADE_FIRST_ID 100 /* of event 0 */
#define MADE_CODE UINT64_C(0x7f0000000000)

enum made_form {
    MADE_AS_FILE,
    MADE_AS_PIPE,
    MADE_WITH_ZSTD,
    MADE_FORM_COUNT,
};

struct made_recording {
    VEC(struct perf_event_attr) events;
    struct bytes records;
};

static inline void made_free(struct made_recording *made)
{
    VEC_FREE(&made->events);
    VEC_FREE(&made->records);
}

/* Takes `body`. */
static inline void made_put(struct bytes *out, uint32_t type, uint16_t misc, struct bytes *body)
{
    struct perf_event_header header = {type, misc, (uint16_t)(sizeof(header) + body->len)};

    VEC_APPEND(out, &header, sizeof(header));
    VEC_APPEND(out, body->items, body->len);
    VEC_FREE(body);
}

static inline void made_put_words(struct bytes *out, const uint64_t *words, size_t count)
{
    VEC_APPEND(out, words, count * sizeof(*words));
}

#define MADE_WORDS(out, ...)                                                                       \
    made_put_words(out, (uint64_t[]){__VA_ARGS__}, ARRAY_LEN(((uint64_t[]){__VA_ARGS__})))

static inline uint64_t made_task(uint32_t pid)
{
    return (uint64_t)pid << 32 | pid;
}

static inline void made_event(struct made_recording *made, uint32_t type, uint64_t config)
{
    VEC_PUSH(&made->events, {.type = type,
                             .size = sizeof(struct perf_event_attr),
                             .config = config,
                             .sample_type = MADE_FIELDS,
                             .sample_id_all = 1});
}

/* Takes `body`. `name` may be NULL. */
static inline void made_side_record(struct made_recording *made, uint32_t type, uint16_t misc,
                                    struct bytes *body, const char *name, uint64_t time_ns)
{
    if (name)
        wire_put_string(body, name);
    while (body->len % sizeof(uint64_t))
        VEC_PUSH(body, 0);
    MADE_WORDS(body, 0, time_ns, MADE_FIRST_ID);
    made_put(&made->records, type, misc, body);
}

static inline void made_exec(struct made_recording *made, uint32_t pid, const char *comm,
                             uint64_t time_ns)
{
    struct bytes body = {0};

    MADE_WORDS(&body, made_task(pid));
    made_side_record(made, PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC, &body, comm, time_ns);
}

static inline void made_map(struct made_recording *made, uint32_t pid, uint64_t start,
                            const char *name, uint64_t time_ns)
{
    struct bytes body = {0};
    bool is_kernel = start >> 63;

    MADE_WORDS(&body, made_task(pid), start, 0x10000, is_kernel ? start : 0);
    made_side_record(made, PERF_RECORD_MMAP,
                     is_kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER, &body, name,
                     time_ns);
}

static inline void made_sample(struct made_recording *made, size_t event, uint32_t pid, uint64_t ip,
                               uint64_t period, uint64_t time_ns)
{
    struct bytes body = {0};
    bool is_kernel = ip >> 63;

    MADE_WORDS(&body, MADE_FIRST_ID + event, ip, made_task(pid), time_ns, period, 2,
               is_kernel ? PERF_CONTEXT_KERNEL : PERF_CONTEXT_USER, ip);
    made_put(&made->records, PERF_RECORD_SAMPLE,
             is_kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER, &body);
}

static inline void made_round(struct made_recording *made)
{
    made_put(&made->records, PERF_FILE_FINISHED_ROUND, 0, &(struct bytes){0});
}

/* The pieces end in the middle of records. */
static inline void made_compress(struct span records, struct bytes *out)
{
    ZSTD_CCtx *context = ZSTD_createCCtx();

    for (size_t done = 0; done < records.len;) {
        ZSTD_inBuffer input = {records.data + done, MIN(records.len - done, 333), 0};
        struct bytes body = {0};

        VEC_RESERVE(&body, KIB);

        ZSTD_outBuffer output = {body.items, KIB, 0};

        ZSTD_compressStream2(context, &output, &input, ZSTD_e_flush);
        body.len = output.pos;
        done += input.pos;
        made_put(out, PERF_FILE_COMPRESSED, 0, &body);
    }
    ZSTD_freeCCtx(context);
}

static inline void made_write(const struct made_recording *made, enum made_form form,
                              struct bytes *out)
{
    const size_t count = made->events.len, header_bytes = 104, id_bytes = sizeof(uint64_t);
    const size_t entry_bytes = sizeof(struct perf_event_attr) + 2 * sizeof(uint64_t);
    const size_t ids_at = header_bytes + count * entry_bytes;
    AUTO_BYTES struct bytes data = {0};

    if (form == MADE_WITH_ZSTD)
        made_compress(bytes_span(&made->records), &data);
    else
        VEC_APPEND(&data, made->records.items, made->records.len);
    VEC_APPEND(out, "PERFILE2", 8);
    if (form == MADE_AS_PIPE)
        MADE_WORDS(out, 16);
    else
        MADE_WORDS(out, header_bytes, entry_bytes, header_bytes, count * entry_bytes,
                   ids_at + count * id_bytes, data.len, 0, 0, 0, 0, 0, 0);
    for (size_t i = 0; i < count; i++) {
        struct bytes entry = {0};

        VEC_APPEND(form == MADE_AS_PIPE ? &entry : out, &made->events.items[i],
                   sizeof(struct perf_event_attr));
        if (form == MADE_AS_PIPE) {
            MADE_WORDS(&entry, MADE_FIRST_ID + i);
            made_put(out, PERF_FILE_ATTR, 0, &entry);
        } else {
            MADE_WORDS(out, ids_at + i * id_bytes, id_bytes);
        }
    }
    for (size_t i = 0; form != MADE_AS_PIPE && i < count; i++)
        MADE_WORDS(out, MADE_FIRST_ID + i);
    VEC_APPEND(out, data.items, data.len);
}

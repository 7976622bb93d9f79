/* protobuf FILE: the milliseconds of CPU that each codec takes for the long tables of a plain pprof
 * file. protobuf-c gets one entry at a time and an allocator that costs nothing. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/file.h"
#include "format/pprof/pprof_fields.h"
#include "format/pprof/pprof_reader.h"
#include "format/protobuf_message.h"
#include "format/protobuf_writer.h"
#include "profile.pb-c.h"

#define ROUNDS 9

/* Prints the least of several times for the statements that follow the name. */
#define TIME(name, codec, ...)                                                                     \
    do {                                                                                           \
        uint64_t least_ns = UINT64_MAX;                                                            \
        for (int round = 0; round < ROUNDS; round++) {                                             \
            uint64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);                                 \
            __VA_ARGS__;                                                                           \
            uint64_t spent_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;                      \
            least_ns = MIN(least_ns, spent_ns);                                                    \
        }                                                                                          \
        printf("[\"%s\", \"%s\", %f]\n", name, codec, (double)least_ns / 1e6);                     \
    } while (0)

static const struct table {
    const char *name;
    uint64_t field;
    uint64_t inner_field; /* that holds messages; any other bytes are packed numbers */
    const ProtobufCMessageDescriptor *type;
} tables[] = {
    {"reading samples", PROFILE_SAMPLE, SAMPLE_LABEL, &perftools__profiles__sample__descriptor},
    {"reading locations", PROFILE_LOCATION, LOCATION_LINE,
     &perftools__profiles__location__descriptor},
    {"reading functions", PROFILE_FUNCTION, 0, &perftools__profiles__function__descriptor},
};

static volatile uint64_t sink;

static void *arena_take(void *used, size_t size)
{
    static uint64_t arena[MIB];
    void *start = &arena[*(size_t *)used];

    *(size_t *)used += (size + 7) / 8;
    return *(size_t *)used <= ARRAY_LEN(arena) ? start : NULL;
}

static void arena_keep(void *used, void *memory)
{
    (void)used, (void)memory;
}

static void unpack(const struct table *table, struct span entry)
{
    ProtobufCAllocator allocator = {arena_take, arena_keep, &(size_t){0}};

    if (!protobuf_c_message_unpack(table->type, &allocator, entry.len, entry.data))
        abort();
}

static void stream(const struct table *table, struct span entry)
{
    struct cursor cursor = cursor_over(entry);

    for (struct protobuf_field field, inner; protobuf_next(&cursor, &field);) {
        struct cursor bytes = cursor_over(field.bytes);

        sink = field.value;
        while (field.number == table->inner_field && protobuf_next(&bytes, &inner))
            sink = inner.value;
        while (cursor_left(&bytes))
            sink = protobuf_varint(&bytes);
    }
}

/* Like the writer, it takes labels that are packed already: about six bytes for each. */
static void put_sample(const Perftools__Profiles__Sample *sample, struct bytes buffers[3])
{
    static const uint8_t labels[8 * PPROF_MAX_LABELS];

    for (size_t i = 0; i < sample->n_location_id; i++)
        bytes_put_varint(&buffers[0], sample->location_id[i]);
    protobuf_put_inner(&buffers[1], SAMPLE_LOCATION, &buffers[0]);
    for (size_t i = 0; i < sample->n_value; i++)
        bytes_put_varint(&buffers[0], (uint64_t)sample->value[i]);
    protobuf_put_inner(&buffers[1], SAMPLE_VALUE, &buffers[0]);
    VEC_APPEND(&buffers[1], labels, 6 * sample->n_label);
    protobuf_put_inner(&buffers[2], PROFILE_SAMPLE, &buffers[1]);
    buffers[2].len = 0;
}

static void pack_sample(Perftools__Profiles__Sample *sample, struct bytes *buffer)
{
    Perftools__Profiles__Profile one = {MESSAGE(perftools__profiles__profile), .n_sample = 1,
                                        .sample = &sample};

    protobuf_pack(&one.base, buffer);
}

static void time_reading(struct span content, const struct table *table)
{
    AUTO_VEC VEC(struct span) entries = {0};
    struct cursor cursor = cursor_over(content);

    for (struct protobuf_field field; protobuf_next(&cursor, &field);) {
        if (field.number == table->field)
            VEC_PUSH(&entries, field.bytes);
    }
    TIME(table->name, "streaming", VEC_FOR_EACH(entry, &entries) stream(table, *entry));
    TIME(table->name, "protobuf-c", VEC_FOR_EACH(entry, &entries) unpack(table, *entry));
}

static void time_writing(struct span content)
{
    Perftools__Profiles__Profile *all =
        perftools__profiles__profile__unpack(NULL, content.len, content.data);
    static struct bytes buffers[3];

    TIME("writing samples", "streaming",
         for (size_t i = 0; i < all->n_sample; i++) put_sample(all->sample[i], buffers));
    TIME("writing samples", "protobuf-c",
         for (size_t i = 0; i < all->n_sample; i++) pack_sample(all->sample[i], buffers));
    perftools__profiles__profile__free_unpacked(all, NULL);
}

static void read_whole(struct span content)
{
    AUTO_PROFILE struct profile *profile = profile_new();

    if (pprof_read(content, profile))
        abort();
}

int main(int argc, char **argv)
{
    AUTO_BYTES struct bytes content = {0};

    if (argc != 2 || file_read(argv[1], 256 * MIB, &content))
        return EXIT_FAILURE;
    TIME("the file", "streaming", read_whole(bytes_span(&content)));
    for (size_t i = 0; i < ARRAY_LEN(tables); i++)
        time_reading(bytes_span(&content), &tables[i]);
    time_writing(bytes_span(&content));
    return EXIT_SUCCESS;
}

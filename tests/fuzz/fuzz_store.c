/* A segment of the store, through the queries that read it.
 *
 * The first piece says what to damage. Each COLUMN_COUNT pieces after it are the columns of an
 * interval, which get their compression and checksums here. With too few, the second is a file. */

#include <zstd.h>

#include "base/clock.h"
#include "base/cursor.h"
#include "format/protobuf_writer.h"
#include "pieces.h"
#include "profile_seed.h"
#include "store/columns.h"
#include "store/encoder.h"
#include "store/record.h"
#include "web/chart.h"
#include "web/history.h"

#define SEGMENT_NAME "00000001-1700000000-1700001800.seg"
#define START_NS ((int64_t)(PROFILE_SEED_UNIX_S * NS_PER_SECOND))
#define INTERVAL_NS ((int64_t)(10 * NS_PER_SECOND))
#define MAX_INTERVALS 4

struct plan {
    struct {
        int64_t time_ns, duration_ns;
    } intervals[MAX_INTERVALS];
    uint16_t damaged_byte;
    uint8_t damage;
    uint8_t has_parity;
    uint32_t max_rows;
};

/* A zstd frame of one raw block, which costs no time. */
static void pack(const struct piece *columns, struct bytes *payload)
{
    AUTO_BYTES struct bytes plain = {0};

    for (size_t i = 0; i < COLUMN_COUNT; i++)
        bytes_put_varint(&plain, columns[i].bytes.len);
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        VEC_APPEND(&plain, columns[i].bytes.data, columns[i].bytes.len);

    uint32_t len = (uint32_t)plain.len, last_block = len << 3 | 1;

    VEC_APPEND(payload, "\x28\xb5\x2f\xfd\xa0", 5);
    VEC_APPEND(payload, &len, sizeof(len));
    VEC_APPEND(payload, &last_block, 3);
    VEC_APPEND(payload, plain.items, plain.len);
}

static void require_repair(struct span segment, size_t interval_count)
{
    AUTO_BYTES struct bytes copy = {0};
    struct record_scan scan = {0};

    VEC_APPEND(&copy, segment.data, segment.len);
    record_scan(&copy, &scan);
    REQUIRE(scan.intervals.len == interval_count && !scan.damaged_bytes);
    VEC_FREE(&scan.intervals);
}

static void build_segment(const struct plan *plan, const struct pieces *pieces, struct bytes *out)
{
    AUTO_BYTES struct bytes parity = {0};
    size_t count = 0;

    for (; count < MAX_INTERVALS && (count + 1) * COLUMN_COUNT < pieces->len; count++) {
        AUTO_BYTES struct bytes payload = {0};
        size_t start = out->len;

        pack(&pieces->items[1 + count * COLUMN_COUNT], &payload);
        record_append(out,
                      &(struct record){RECORD_INTERVAL, 0, plan->intervals[count].time_ns,
                                       plan->intervals[count].duration_ns, bytes_span(&payload)});
        record_add_to_parity(&parity, (struct span){out->items + start, out->len - start});
    }
    if (plan->damaged_byte < out->len)
        out->items[plan->damaged_byte] ^= plan->damage;
    if (plan->has_parity) {
        record_append(out, &(struct record){RECORD_PARITY, .payload = bytes_span(&parity)});
        require_repair(bytes_span(out), count);
    }
}

static void query(size_t max_rows)
{
    const struct store_query range = {START_NS, START_NS + 180 * INTERVAL_NS, NULL, NULL, NULL};
    AUTO_PROFILE struct profile *whole = NULL;
    AUTO_PROFILE struct profile *condensed = NULL;
    json_auto_t *chart = NULL;
    struct store_span span;

    if (fuzz_succeeds(history_read(fuzz_scratch(), &range, &whole)))
        REQUIRE_OK(profile_check(whole));
    if (fuzz_succeeds(history_read_condensed(fuzz_scratch(), &range, max_rows, &condensed)))
        REQUIRE_OK(profile_check(condensed));
    fuzz_succeeds(chart_read(fuzz_scratch(), &range, 4, &chart));
    REQUIRE_OK(store_read_span(fuzz_scratch(), &span));
}

void fuzz_one(struct span input)
{
    AUTO_VEC struct pieces pieces = {0};
    AUTO_BYTES struct bytes segment = {0};
    struct plan plan;

    pieces_parse(input, &pieces);
    pieces_copy(&pieces, 0, &plan, sizeof(plan));
    if (pieces.len > COLUMN_COUNT)
        build_segment(&plan, &pieces, &segment);
    else if (pieces.len > 1)
        VEC_APPEND(&segment, pieces.items[1].bytes.data, pieces.items[1].bytes.len);
    fuzz_scratch_write(SEGMENT_NAME, bytes_span(&segment));
    query(1 + plan.max_rows % 16);
}

static void seed_file(const char *path, struct span content)
{
    AUTO_BYTES struct bytes seed = {0};

    (void)path;
    pieces_append(&seed, 0, (struct span){0});
    pieces_append(&seed, 0, content);
    seed_write(bytes_span(&seed));
}

static void append_columns(struct span payload, struct bytes *seed)
{
    uint8_t plain[16 * KIB];
    size_t len = ZSTD_decompress(plain, sizeof(plain), payload.data, payload.len);
    struct cursor cursor = cursor_over((struct span){plain, len});
    uint64_t lengths[COLUMN_COUNT];

    REQUIRE(!ZSTD_isError(len));
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        lengths[i] = cursor_uleb128(&cursor);
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        pieces_append(seed, 0, cursor_span(&cursor, lengths[i]));
}

void fuzz_make_seeds(void)
{
    for (unsigned variant = 0; variant < 6; variant++) {
        struct plan plan = {.damaged_byte = 60, .damage = variant / 3, .has_parity = variant % 2};
        AUTO(encoder_free) struct encoder encoder = {0};
        AUTO_BYTES struct bytes seed = {0};
        AUTO_BYTES struct bytes payload = {0};

        for (int64_t i = 0; i < MAX_INTERVALS; i++) {
            plan.intervals[i].time_ns = START_NS + i * INTERVAL_NS;
            plan.intervals[i].duration_ns = INTERVAL_NS;
        }
        pieces_append(&seed, 0, (struct span){(const uint8_t *)&plan, sizeof(plan)});
        for (unsigned i = 0; i <= variant % 3; i++) {
            AUTO_PROFILE struct profile *profile = profile_seed(i);

            REQUIRE_OK(encoder_pack(&encoder, profile, &payload));
            append_columns(bytes_span(&payload), &seed);
        }
        seed_write(bytes_span(&seed));
    }
    seed_each_fixture("*.seg", seed_file);
}

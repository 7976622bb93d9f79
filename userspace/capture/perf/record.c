#include "capture/perf/record.h"

#include "base/cursor.h"

#define WORD_BYTES sizeof(uint64_t)

#define TRAILER_FIELDS                                                                             \
    (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID |                 \
     PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER)

/* These are newer than some of the kernel headers that we build with. */
#define BRANCH_HARDWARE_INDEX (1U << 17)
#define BRANCH_COUNTERS (1U << 19)
#define SAMPLE_WEIGHT_STRUCT (1U << 24)

#define BRANCH_ENTRY_WORDS 3

static size_t count_bits(uint64_t bits)
{
    return (size_t)__builtin_popcountll(bits);
}

static uint64_t word_if(struct cursor *cursor, uint64_t is_present)
{
    return is_present ? cursor_u64(cursor) : 0;
}

static struct span take_words(struct cursor *cursor, uint64_t count, size_t words_each)
{
    if (count > cursor_left(cursor) / WORD_BYTES)
        cursor_fail(cursor);
    return cursor_span(cursor, count * words_each * WORD_BYTES);
}

/* A sample has these in the same order as a trailer, but with an address after the time. */
static void read_origin(struct cursor *cursor, uint64_t fields, struct record_origin *origin)
{
    if (fields & PERF_SAMPLE_TID) {
        origin->pid = cursor_u32(cursor);
        origin->tid = cursor_u32(cursor);
    }
    origin->time_ns = word_if(cursor, fields & PERF_SAMPLE_TIME);
    word_if(cursor, fields & PERF_SAMPLE_ADDR);
    if (fields & PERF_SAMPLE_ID)
        origin->event_id = cursor_u64(cursor);
    word_if(cursor, fields & PERF_SAMPLE_STREAM_ID);
    origin->cpu = (uint32_t)word_if(cursor, fields & PERF_SAMPLE_CPU);
}

/* Returns the instruction pointer. */
static uint64_t read_sample_start(struct cursor *cursor, uint64_t fields,
                                  struct record_origin *origin)
{
    origin->event_id = word_if(cursor, fields & PERF_SAMPLE_IDENTIFIER);

    uint64_t ip = word_if(cursor, fields & PERF_SAMPLE_IP);

    read_origin(cursor, fields, origin);
    return ip;
}

static size_t time_words(uint64_t format)
{
    return count_bits(format & (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING));
}

/* A lone counter has its times after its value. A group has them once, before all its counters. */
static size_t counter_words(uint64_t format)
{
    return 1 + count_bits(format & (PERF_FORMAT_ID | RECORD_FORMAT_LOST)) +
           (format & PERF_FORMAT_GROUP ? 0 : time_words(format));
}

static struct span read_counters(struct cursor *cursor, uint64_t format)
{
    uint64_t count = 1;

    if (format & PERF_FORMAT_GROUP) {
        count = cursor_u64(cursor);
        take_words(cursor, time_words(format), 1);
    }
    return take_words(cursor, count, counter_words(format));
}

bool sample_record_counter(const struct perf_event_attr *attr, const struct sample_record *sample,
                           size_t index, struct sample_counter *out)
{
    uint64_t format = attr->read_format;
    struct cursor cursor = cursor_over(sample->counters);

    take_words(&cursor, index, counter_words(format));
    out->value = cursor_u64(&cursor);
    take_words(&cursor, format & PERF_FORMAT_GROUP ? 0 : time_words(format), 1);
    out->event_id = word_if(&cursor, format & PERF_FORMAT_ID);
    return !cursor.failed;
}

static void skip_branches(struct cursor *cursor, uint64_t branch_fields)
{
    uint64_t count = cursor_u64(cursor);

    word_if(cursor, branch_fields & BRANCH_HARDWARE_INDEX);
    take_words(cursor, count, BRANCH_ENTRY_WORDS + !!(branch_fields & BRANCH_COUNTERS));
}

/* The record has room for as much as was asked for, and then says how much of that was filled. */
static struct span read_stack(struct cursor *cursor)
{
    struct span stack = cursor_span(cursor, cursor_u64(cursor));
    uint64_t filled = word_if(cursor, stack.len);

    if (filled > stack.len)
        cursor_fail(cursor);
    else
        stack.len = filled;
    return stack;
}

static uint64_t read_cgroup_id(struct cursor *cursor, const struct perf_event_attr *attr)
{
    uint64_t fields = attr->sample_type;

    word_if(cursor, fields & (PERF_SAMPLE_WEIGHT | SAMPLE_WEIGHT_STRUCT));
    word_if(cursor, fields & PERF_SAMPLE_DATA_SRC);
    word_if(cursor, fields & PERF_SAMPLE_TRANSACTION);
    if (word_if(cursor, fields & PERF_SAMPLE_REGS_INTR))
        take_words(cursor, count_bits(attr->sample_regs_intr), 1);
    word_if(cursor, fields & PERF_SAMPLE_PHYS_ADDR);
    return cursor_u64(cursor);
}

bool sample_record_parse(const struct perf_event_attr *attr, struct span record,
                         struct sample_record *out)
{
    uint64_t fields = attr->sample_type;
    struct cursor cursor = cursor_over(record);
    struct perf_event_header header;

    cursor_read(&cursor, &header, sizeof(header));
    *out = (struct sample_record){
        .cpu_mode = header.misc & PERF_RECORD_MISC_CPUMODE_MASK,
        .has_callchain = fields & PERF_SAMPLE_CALLCHAIN,
        .period = attr->freq ? 0 : attr->sample_period,
    };
    out->ip = read_sample_start(&cursor, fields, &out->origin);
    if (fields & PERF_SAMPLE_PERIOD)
        out->period = cursor_u64(&cursor);
    if (fields & PERF_SAMPLE_READ)
        out->counters = read_counters(&cursor, attr->read_format);
    if (fields & PERF_SAMPLE_CALLCHAIN)
        out->callchain = take_words(&cursor, cursor_u64(&cursor), 1);
    if (fields & PERF_SAMPLE_RAW)
        cursor_span(&cursor, cursor_u32(&cursor));
    if (fields & PERF_SAMPLE_BRANCH_STACK)
        skip_branches(&cursor, attr->branch_sample_type);
    out->register_abi = word_if(&cursor, fields & PERF_SAMPLE_REGS_USER);
    if (out->register_abi) {
        out->register_mask = attr->sample_regs_user;
        out->registers = take_words(&cursor, count_bits(out->register_mask), 1);
    }
    if (fields & PERF_SAMPLE_STACK_USER)
        out->stack = read_stack(&cursor);
    if (fields & PERF_SAMPLE_CGROUP)
        out->cgroup_id = read_cgroup_id(&cursor, attr);
    return !cursor.failed;
}

bool record_split(const struct perf_event_attr *attr, struct span record,
                  struct perf_event_header *header, struct record_origin *origin, struct span *body)
{
    struct cursor cursor = cursor_over(record);
    uint64_t fields = attr->sample_id_all ? attr->sample_type & TRAILER_FIELDS : 0;

    *origin = (struct record_origin){0};
    cursor_read(&cursor, header, sizeof(*header));
    if (header->type == PERF_RECORD_SAMPLE) {
        struct cursor start = cursor;

        *body = cursor_span(&cursor, cursor_left(&cursor));
        read_sample_start(&start, attr->sample_type, origin);
        return !start.failed;
    }
    /* Where the trailer does not fit, the length wraps around and the cursor fails. */
    *body = cursor_span(&cursor, cursor_left(&cursor) - count_bits(fields) * WORD_BYTES);
    read_origin(&cursor, fields, origin);
    if (fields & PERF_SAMPLE_IDENTIFIER)
        origin->event_id = cursor_u64(&cursor);
    return !cursor.failed;
}

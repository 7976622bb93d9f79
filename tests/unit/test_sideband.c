#include <linux/perf_event.h>
#include <sys/sysmacros.h>

#include "capture/perf/sideband.h"
#include "checks.h"

#define RING_BYTES 16384
#define MAX_EVENTS 512
#define AUTO_RIG AUTO(rig_free)

struct ring_memory {
    struct perf_event_mmap_page page;
    uint8_t data[RING_BYTES];
};

/* Two CPUs' rings, and the events of the latest delivery. */
struct rig {
    struct ring_memory memory[2];
    struct sideband_ring rings[2];
    struct sideband sideband;
    struct process_event events[MAX_EVENTS];
    char names[MAX_EVENTS][32];
    size_t count;
};

struct mmap2_body {
    uint32_t pid, tid;
    uint64_t start, len, file_offset;
    uint32_t major, minor;
    uint64_t inode, generation;
    uint32_t protection, flags;
    char name[24];
};

static void rig_free(struct rig *rig)
{
    sideband_free(&rig->sideband);
}

static void put_bytes(struct ring_memory *ring, const void *bytes, size_t len)
{
    for (size_t i = 0; i < len; i++)
        memcpy(&ring->data[ring->page.data_head++ % RING_BYTES], (const uint8_t *)bytes + i, 1);
}

static void put(struct ring_memory *ring, uint32_t type, uint16_t misc, uint64_t time_ns,
                const void *body, size_t len)
{
    struct perf_event_header header = {type, misc,
                                       (uint16_t)(sizeof(header) + len + sizeof(time_ns))};

    put_bytes(ring, &header, sizeof(header));
    put_bytes(ring, body, len);
    put_bytes(ring, &time_ns, sizeof(time_ns));
}

static void put_task(struct ring_memory *ring, uint32_t type, uint64_t time_ns, uint32_t pid,
                     uint32_t tid)
{
    put(ring, type, 0, time_ns, (uint32_t[6]){pid, 1, tid, 1}, 24);
}

static void receive(void *context, const struct process_event *event)
{
    struct rig *rig = context;

    assert_true(rig->count < MAX_EVENTS);
    snprintf(rig->names[rig->count], sizeof(*rig->names), "%s", event->region.name ?: "");
    rig->events[rig->count++] = *event;
}

static size_t deliver(struct rig *rig, uint64_t until_ns)
{
    for (size_t cpu = 0; cpu < 2; cpu++) {
        struct perf_event_mmap_page *page = &rig->memory[cpu].page;

        page->data_offset = offsetof(struct ring_memory, data);
        page->data_size = RING_BYTES;
        rig->rings[cpu].header = page;
        sideband_collect(&rig->sideband, &rig->rings[cpu]);
        assert_int_equal(page->data_tail, page->data_head);
    }
    rig->count = 0;
    sideband_deliver(&rig->sideband, until_ns, receive, rig);
    return rig->count;
}

static void assert_event(const struct process_event *event, enum process_event_type type,
                         uint64_t time_ns)
{
    assert_int_equal(event->type, type);
    assert_int_equal(event->time_ns, time_ns);
}

TEST(a_record_reads_the_same_wherever_the_ring_wraps)
{
    struct mmap2_body body = {5, 6, 0x1000, 0x2000, 0x4000, 8, 1, 77, 3, 5, 2, "/app (deleted)"};

    for (size_t left = 0; left <= sizeof(body) + 16; left += 8) {
        AUTO_RIG struct rig rig = {0};
        const struct code_region *region = &rig.events[0].region;

        rig.memory[0].page.data_head = rig.memory[0].page.data_tail = RING_BYTES - left;
        put(&rig.memory[0], PERF_RECORD_MMAP2, 0, 10, &body, sizeof(body));
        assert_int_equal(deliver(&rig, 10), 1);
        assert_event(&rig.events[0], PROCESS_MAP, 10);
        assert_int_equal(rig.events[0].pid, 5);
        assert_int_equal(region->start, 0x1000);
        assert_int_equal(region->end, 0x3000);
        assert_int_equal(region->file_offset, 0x4000);
        assert_int_equal(region->inode.device, makedev(8, 1));
        assert_int_equal(region->inode.number, 77);
        assert_int_equal(region->inode.generation, 3);
        assert_string_equal(rig.names[0], "/app");
    }
}

TEST(events_of_all_cpus_come_once_in_time_order_and_not_early)
{
    AUTO_RIG struct rig rig = {0};
    uint64_t seed = 1;
    uint32_t written = 0;
    uint32_t seen = 0;

    for (int round = 0; round < 200; round++) {
        for (uint64_t count = random_next(&seed) % 100; count; count--) {
            written++;
            put_task(&rig.memory[random_next(&seed) % 2], PERF_RECORD_FORK, written, written,
                     written);
        }

        uint64_t until_ns = seen + random_next(&seed) % (written - seen + 1);

        assert_int_equal(deliver(&rig, until_ns), until_ns - seen);
        for (size_t i = 0; i < rig.count; i++) {
            assert_event(&rig.events[i], PROCESS_FORK, ++seen);
            assert_int_equal(rig.events[i].pid, seen);
            assert_int_equal(rig.events[i].parent_pid, 1);
        }
    }
}

TEST(threads_renames_outsiders_and_cut_records_are_left_out)
{
    AUTO_RIG struct rig rig = {0};
    struct ring_memory *ring = &rig.memory[0];
    uint32_t comm[4] = {5, 5, 'a'};

    put_task(ring, PERF_RECORD_FORK, 1, 5, 6);
    put_task(ring, PERF_RECORD_EXIT, 2, 5, 6);
    put_task(ring, PERF_RECORD_FORK, 3, 0, 0);
    put(ring, PERF_RECORD_COMM, 0, 4, comm, sizeof(comm));
    put(ring, PERF_RECORD_MMAP2, 0, 5, comm, sizeof(comm));
    put(ring, PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC, 6, comm, sizeof(comm));
    put_task(ring, PERF_RECORD_EXIT, 6, 5, 5);
    assert_int_equal(deliver(&rig, 6), 2);
    assert_event(&rig.events[0], PROCESS_EXEC, 6);
    assert_event(&rig.events[1], PROCESS_LEADER_EXIT, 6);
}

TEST(a_loss_is_counted_and_dated_from_its_own_rings_last_record)
{
    AUTO_RIG struct rig rig = {0};

    put_task(&rig.memory[0], PERF_RECORD_FORK, 10, 5, 5);
    put_task(&rig.memory[1], PERF_RECORD_FORK, 20, 6, 6);
    assert_int_equal(deliver(&rig, 20), 2);
    put(&rig.memory[0], PERF_RECORD_LOST, 0, 30, (uint64_t[]){1, 42}, 16);
    put(&rig.memory[1], PERF_RECORD_THROTTLE, 0, 30, (uint64_t[3]){0}, 24);
    assert_int_equal(deliver(&rig, 30), 1);
    assert_event(&rig.events[0], PROCESS_EVENTS_LOST, 10);
    assert_int_equal(rig.sideband.lost_count, 42);
    assert_int_equal(rig.sideband.throttle_count, 1);
}

TEST(a_full_ring_is_a_loss_before_the_kernel_says_so)
{
    AUTO_RIG struct rig rig = {0};
    uint64_t written = 0;

    while (rig.memory[0].page.data_head < RING_BYTES - 64)
        put_task(&rig.memory[0], PERF_RECORD_FORK, ++written, 5, 5);
    assert_int_equal(deliver(&rig, written), written + 1);
    assert_event(&rig.events[written], PROCESS_EVENTS_LOST, written);
}

TEST(a_record_of_no_size_does_not_stall_the_ring)
{
    AUTO_RIG struct rig rig = {0};

    rig.memory[0].page.data_head = 64;
    deliver(&rig, 1);
    put_task(&rig.memory[0], PERF_RECORD_FORK, 2, 5, 5);
    assert_int_equal(deliver(&rig, 2), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_record_reads_the_same_wherever_the_ring_wraps),
        cmocka_unit_test(events_of_all_cpus_come_once_in_time_order_and_not_early),
        cmocka_unit_test(threads_renames_outsiders_and_cut_records_are_left_out),
        cmocka_unit_test(a_loss_is_counted_and_dated_from_its_own_rings_last_record),
        cmocka_unit_test(a_full_ring_is_a_loss_before_the_kernel_says_so),
        cmocka_unit_test(a_record_of_no_size_does_not_stall_the_ring),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

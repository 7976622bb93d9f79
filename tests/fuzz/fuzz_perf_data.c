/* perf.data files, played through a whole session. No file that they name is found. */

#include <unistd.h>

#include "../unit/made_recording.h"
#include "capture/perf/registers.h"
#include "debuginfo/debug_paths.h"
#include "harness.h"
#include "recording/kernel.h"
#include "recording/perf_data.h"

#define KERNEL_TEXT UINT64_C(0xffffffff81000000)

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
__typeof__(recorded_kernel_new) __real_recorded_kernel_new, __wrap_recorded_kernel_new;
__typeof__(debug_path_open) __wrap_debug_path_open;
int __wrap_late_names_open_file(const char *path);
int __wrap_mapped_file_open_vdso(void);

struct recorded_kernel *__wrap_recorded_kernel_new(const struct perf_file *file,
                                                   const struct survey *survey,
                                                   const struct recording_origin *origin,
                                                   const char *root)
{
    (void)root;
    return __real_recorded_kernel_new(file, survey, origin, fuzz_scratch());
}

int __wrap_debug_path_open(const struct debug_origin *origin, const struct debug_path *candidate)
{
    (void)origin, (void)candidate;
    return -1;
}

int __wrap_late_names_open_file(const char *path)
{
    (void)path;
    return -1;
}

int __wrap_mapped_file_open_vdso(void)
{
    return -1;
}
// NOLINTEND(bugprone-reserved-identifier)

void fuzz_one(struct span input)
{
    AUTO_PROFILE struct profile *profile = NULL;

    if (!perf_data_recognizes(input))
        return;

    struct perf_data_input file = {fuzz_file(input),
                                   {input.data, PERF_DATA_MAGIC_BYTES},
                                   &(struct notice_sink){0},
                                   NULL,
                                   true};

    lseek(file.fd, PERF_DATA_MAGIC_BYTES, SEEK_SET);
    if (fuzz_succeeds(perf_data_read(&file, &profile)))
        REQUIRE_OK(profile_check(profile));
}

/* A sample of a third event, with a group's counters, registers and a stack. */
static void add_rich_sample(struct made_recording *made)
{
    struct bytes body = {0};

    made_event(made, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK);

    struct perf_event_attr *attr = &made->events.items[2];

    attr->sample_type |= PERF_SAMPLE_READ | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    attr->read_format = PERF_FORMAT_GROUP | PERF_FORMAT_ID;
    attr->sample_regs_user = user_registers_mask();
    MADE_WORDS(&body, MADE_FIRST_ID + 2, MADE_CODE, made_task(7), 90, 1);
    MADE_WORDS(&body, 2, 50, MADE_FIRST_ID + 2, 60, MADE_FIRST_ID + 1);
    MADE_WORDS(&body, 0, PERF_SAMPLE_REGS_ABI_64);
    for (int i = 0; i < __builtin_popcountll(attr->sample_regs_user); i++)
        MADE_WORDS(&body, 2 * MADE_CODE);
    MADE_WORDS(&body, 32, 2 * MADE_CODE + 16, MADE_CODE + 9, 0, 0, 32);
    made_put(&made->records, PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER, &body);
}

static void add_side_records(struct made_recording *made)
{
    struct bytes body = {0};

    MADE_WORDS(&body, UINT64_C(7) << 32 | 8, UINT64_C(7) << 32 | 8, 30);
    made_side_record(made, PERF_RECORD_FORK, 0, &body, NULL, 30);
    MADE_WORDS(&body, made_task(8), 3 * MADE_CODE / 2, 4096, 0, 1, 2, 3, 5);
    made_side_record(made, PERF_RECORD_MMAP2, 0, &body, "/absent/jit-8.dump", 31);
    MADE_WORDS(&body, made_task(8), made_task(8), 99);
    made_side_record(made, PERF_RECORD_EXIT, 0, &body, NULL, 99);
    MADE_WORDS(&body, KERNEL_TEXT + 0x20000, 64);
    made_side_record(made, PERF_RECORD_KSYMBOL, 0, &body, "bpf_prog", 32);
    MADE_WORDS(&body, MADE_FIRST_ID, 3);
    made_side_record(made, PERF_RECORD_LOST, 0, &body, NULL, 33);
    MADE_WORDS(&body, 1, 2, 3);
    wire_put_u32(&body, 20);
    wire_put_string(&body, "/absent/app");
    made_put(&made->records, PERF_FILE_BUILD_ID, PERF_RECORD_MISC_USER, &body);
    MADE_WORDS(&body, 2, MADE_FIRST_ID);
    wire_put_string(&body, "renamed");
    made_put(&made->records, PERF_FILE_EVENT_UPDATE, 0, &body);
    for (uint64_t feature = 2; feature < 30; feature += feature < 12 ? 2 : 17) {
        MADE_WORDS(&body, feature, 1, 0, 0);
        made_put(&made->records, PERF_FILE_FEATURE, 0, &body);
    }
}

static void take_recording(const char *path, struct span content)
{
    (void)path;
    if (perf_data_recognizes(content))
        seed_write(content);
}

void fuzz_make_seeds(void)
{
    AUTO(made_free) struct made_recording made = {0};

    made_event(&made, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK);
    made_event(&made, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS);
    made_map(&made, UINT32_MAX, KERNEL_TEXT, "[kernel.kallsyms]_text", 0);
    made_map(&made, UINT32_MAX, KERNEL_TEXT + 0x10000, "/lib/a-b.ko", 0);
    made_exec(&made, 7, "app", 10);
    made_map(&made, 7, MADE_CODE, "/absent/app", 11);
    made_map(&made, 7, 2 * MADE_CODE, "//anon", 12);
    made_map(&made, 7, MADE_CODE / 2, "[vdso]", 13);
    add_side_records(&made);
    made_round(&made);
    made_sample(&made, 0, 8, 2 * MADE_CODE + 8, 250, 50);
    made_sample(&made, 1, 7, MADE_CODE + 8, 1, 40);
    made_sample(&made, 1, 7, KERNEL_TEXT + 8, 1, 60);
    add_rich_sample(&made);
    for (enum made_form form = MADE_AS_FILE; form < MADE_FORM_COUNT; form++) {
        AUTO_BYTES struct bytes content = {0};

        made_write(&made, form, &content);
        seed_write(bytes_span(&content));
    }
    seed_each_fixture("data-*", take_recording);
}

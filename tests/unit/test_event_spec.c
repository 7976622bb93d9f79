#include <sys/stat.h>

#include "capture/sources/event/event_attr.h"
#include "checks.h"
#include "event/generic.h"

#define ROOT "sys"
#define PMUS ROOT "/bus/event_source/devices/"

static void put(const char *folder, const char *file, const char *line)
{
    AUTO_FREE char *path = xasprintf("%s/%s", folder, file);

    for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, 0755);
    }

    FILE *out = fopen(path, "w");

    assert_non_null(out);
    fprintf(out, "%s\n", line);
    fclose(out);
}

static void put_intel_core(const char *pmu, const char *type, const char *cpus, const char *loads)
{
    put(pmu, "type", type);
    put(pmu, "cpus", cpus);
    put(pmu, "format/event", "config:0-7");
    put(pmu, "format/umask", "config:8-15");
    put(pmu, "format/inv", "config:23");
    put(pmu, "format/cmask", "config:24-31");
    put(pmu, "format/ldlat", "config1:0-15");
    put(pmu, "events/mem-loads", loads);
    put(pmu, "events/mem-stores", "event=0xcd,umask=0x2");
}

static void put_hybrid(void)
{
    put_intel_core(PMUS "cpu_core", "4", "0", "event=0xcd,umask=0x1,ldlat=3");
    put_intel_core(PMUS "cpu_atom", "10", "1", "event=0xd0,umask=0x5,ldlat=3");
    put(PMUS "cpu_core", "events/mem-loads-aux", "event=0x03,umask=0x82");
    put(PMUS "power", "type", "23");
    put(PMUS "power", "cpumask", "0");
    put(PMUS "power", "format/event", "config:0-7");
    put(PMUS "power", "events/energy-pkg", "event=0x02");
    put(PMUS "power", "events/energy-pkg.scale", "2.5e-1");
    put(PMUS "power", "events/energy-pkg.unit", "Joules");
}

static void put_amd(void)
{
    put(PMUS "cpu", "type", "4");
    put(PMUS "cpu", "format/event", "config:0-7,32-35");
    put(PMUS "cpu", "format/umask", "config:8-15");
    put(PMUS "cpu", "events/needy", "event=0x12,umask=?");
    put(PMUS "ibs_op", "type", "11");
    put(PMUS "ibs_op", "format/cnt_ctl", "config:19");
}

static struct event_specs parse(const char *sysfs, const char *text)
{
    struct event_specs specs = {0};

    assert_ok(event_specs_parse(sysfs, text, &specs));
    return specs;
}

static void assert_refused(const char *text, const char *cause)
{
    AUTO_EVENT_SPECS struct event_specs specs = {0};

    assert_fails(event_specs_parse(ROOT, text, &specs), cause);
}

/* perf leaves out the fields that are 0. */
static uint64_t field_of(const char *block, const char *name)
{
    AUTO_FREE char *start = xasprintf("\n  %s ", name);
    const char *line = strstr(block, start);

    return line ? strtoull(line + strlen(start), NULL, 0) : 0;
}

static bool block_matches(const char *block, const struct perf_event_attr *attr)
{
    return field_of(block, "type") == attr->type && field_of(block, "config") == attr->config &&
           field_of(block, "{ bp_addr, config1 }") == attr->config1 &&
           field_of(block, "exclude_user") == attr->exclude_user &&
           field_of(block, "exclude_kernel") == attr->exclude_kernel &&
           field_of(block, "exclude_hv") == attr->exclude_hv &&
           field_of(block, "precise_ip") == attr->precise_ip;
}

static bool perf_printed(const char *output, const struct perf_event_attr *attr)
{
    for (const char *at = output; (at = strstr(at, "perf_event_attr:\n")); at++) {
        const char *end = strstr(at, "\n---") ?: at;
        AUTO_FREE char *block = xasprintf("%.*s", (int)(end - at), at);

        if (block_matches(block, attr))
            return true;
    }
    return false;
}

static void assert_perf_agrees(const char *sysfs, const char *list)
{
    AUTO_EVENT_SPECS struct event_specs specs = parse(sysfs, list);
    AUTO_BYTES struct bytes output = {0};
    AUTO_FREE char *command = xasprintf(
        "command -v perf >/dev/null && SYSFS_PATH=%s perf stat -vv -e '%s' true 2>&1", sysfs, list);
    FILE *perf = popen(command, "r"); /* NOLINT(cert-env33-c) */

    assert_non_null(perf);
    assert_ok(fd_read_all(fileno(perf), 16 * MIB, &output));
    pclose(perf);
    if (!output.items || !output.len) {
        print_message("perf is not installed\n");
        event_specs_free(&specs);
        VEC_FREE(&output);
        free(TAKE(command));
        skip();
        return;
    }
    VEC_FOR_EACH(spec, &specs) {
        VEC_FOR_EACH(variant, &spec->variants) {
            if (!perf_printed((const char *)output.items, &variant->attr))
                fail_msg("%s: perf has no type %u, config %#llx:\n%.600s", spec->name,
                         variant->attr.type, variant->attr.config, (const char *)output.items);
        }
    }
}

/* One event a run, or two events that were swapped would pass. */
TEST(every_generic_event_is_what_perf_opens)
{
    struct generic_event event;

    for (size_t i = 0; generic_event_at(i, &event); i++) {
        if (strcmp(event.name, "cgroup-switches") != 0) /* older perfs lack it */
            assert_perf_agrees(EVENT_SYSFS, event.name);
    }
}

TEST(aliases_raw_codes_and_modifiers_are_what_perf_opens)
{
    assert_perf_agrees(EVENT_SYSFS, "faults:u,cs:k,migrations:uk,cpu-cycles:upp,r1a8,rc0:u,"
                                    "branch-instructions,l1d-read-miss,LLC-misses,dTLB-write");
}

TEST(terms_on_amd_are_what_perf_opens)
{
    put_amd();
    assert_perf_agrees(ROOT, "cpu/event=0x28f,umask=3/u,ibs_op/cnt_ctl/,cpu/config=0x55/k");
}

TEST(events_on_two_kinds_of_core_are_what_perf_opens)
{
    put_hybrid();
    assert_perf_agrees(ROOT, "cpu_atom/mem-loads/,cpu_core/event=0xa3,cmask=4,inv/");
    assert_perf_agrees(ROOT, "instructions:u,LLC-load-misses,r3c");
}

TEST(each_kind_of_core_gets_its_own_event)
{
    put_hybrid();

    AUTO_EVENT_SPECS struct event_specs specs = parse(ROOT, "instructions,r3c,page-faults");
    const struct event_variant *instructions = specs.items[0].variants.items;
    const struct event_variant *raw = specs.items[1].variants.items;

    assert_int_equal(specs.items[0].variants.len, 2);
    assert_int_equal(instructions[0].attr.config, 10ULL << 32 | PERF_COUNT_HW_INSTRUCTIONS);
    assert_int_equal(instructions[1].attr.config, 4ULL << 32 | PERF_COUNT_HW_INSTRUCTIONS);
    assert_true(event_variant_runs_on(instructions, 1) && !event_variant_runs_on(instructions, 0));
    assert_true(raw[0].attr.type == 10 && raw[1].attr.type == 4 && raw[0].attr.config == 0x3c);
    assert_int_equal(specs.items[2].variants.len, 1);
}

TEST(memory_loads_come_with_what_they_need)
{
    put_hybrid();

    AUTO_EVENT_SPECS struct event_specs specs =
        parse(ROOT, "mem-loads:u,cpu_core/ldlat=28,mem-loads/");
    const struct event_variant *atom = specs.items[0].variants.items;
    const struct event_variant *core = atom + 1;

    assert_true(atom->attr.config == 0x5d0 && atom->needs_precision && !atom->leader_config);
    assert_true(core->attr.config == 0x1cd && core->attr.config1 == 3 && core->attr.exclude_kernel);
    assert_int_equal(core->leader_config, 0x8203);
    assert_int_equal(specs.items[1].variants.items[0].attr.config1, 28);
}

TEST(a_socket_s_event_has_its_scale_and_unit)
{
    put_hybrid();

    AUTO_EVENT_SPECS struct event_specs specs = parse(ROOT, "power/energy-pkg,name=heat/");

    assert_string_equal(specs.items[0].name, "heat");
    assert_string_equal(specs.items[0].unit, "Joules");
    assert_true(specs.items[0].scale == 0.25 && specs.items[0].variants.items[0].is_uncore);
}

TEST(hardware_is_sampled_by_frequency_or_by_period)
{
    AUTO_EVENT_SPECS struct event_specs specs = parse(ROOT, "cycles:pp");
    struct sampled_event event = {.spec = specs.items[0]};
    struct capture_config config = {.frequency_hz = 49};
    struct perf_event_attr attr = sampled_event_attr(&event, event.spec.variants.items, &config);

    assert_true(attr.freq && attr.sample_freq == 49 && attr.sample_type & PERF_SAMPLE_CALLCHAIN);
    event.period = 1000;
    attr = sampled_event_attr(&event, event.spec.variants.items, &config);
    assert_true(!attr.freq && attr.sample_period == 1000);
}

TEST(bad_events_are_refused_with_their_cause)
{
    put_amd();
    put(ROOT "/kernel/tracing/events", "sched/sched_switch/id", "317");
    assert_refused("page-fault", "nearest: page-faults");
    assert_refused("sched:sched_swich", "nearest: sched:sched_switch");
    assert_refused("sched_switch", "nearest: sched:sched_switch");
    assert_refused("cycles:z", "unknown modifier 'z'");
    assert_refused("cycles:pppp", "unknown modifier");
    assert_refused("cycles,", "empty");
    assert_refused("iTLB-stores", "unknown event");
    assert_refused("cpo/event=1/", "nearest: cpu");
    assert_refused("cpu/evnt=1/", "nearest: event");
    assert_refused("cpu/event=0x1000/", "does not fit in 12 bits");
    assert_refused("cpu/event=-1/", "needs a number");
    assert_refused("cpu/needy/", "term 'umask' needs a number");
    assert_refused("cpu/event=1", "closing /");
    assert_refused("{cycles,instructions}", "groups");
    assert_refused("mem-loads", "ibs_op// works");
}

TEST(any_text_is_parsed_or_refused)
{
    static const char *const parts[] = {"cpu_core", "/", "/",  ",",   ":",    "=",     "mem-loads",
                                        "u",        "r", "1f", "LLC", "-",    "event", "cycles",
                                        "name",     " ", "..", "0x",  "power"};
    uint64_t seed = 7;

    put_hybrid();
    for (int round = 0; round < 1000; round++) {
        AUTO_EVENT_SPECS struct event_specs specs = {0};
        char text[128] = "";
        char *end = text;

        for (uint64_t count = random_next(&seed) % 8; count; count--)
            end = stpcpy(end, parts[random_next(&seed) % ARRAY_LEN(parts)]);

        AUTO_ERROR struct error *error = event_specs_parse(ROOT, text, &specs);

        assert_true(error || specs.len);
        VEC_FOR_EACH(spec, &specs)
            assert_true(spec->variants.len);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_generic_event_is_what_perf_opens),
        cmocka_unit_test(aliases_raw_codes_and_modifiers_are_what_perf_opens),
        IN_SCRATCH(terms_on_amd_are_what_perf_opens),
        IN_SCRATCH(events_on_two_kinds_of_core_are_what_perf_opens),
        IN_SCRATCH(each_kind_of_core_gets_its_own_event),
        IN_SCRATCH(memory_loads_come_with_what_they_need),
        IN_SCRATCH(a_socket_s_event_has_its_scale_and_unit),
        IN_SCRATCH(hardware_is_sampled_by_frequency_or_by_period),
        IN_SCRATCH(bad_events_are_refused_with_their_cause),
        IN_SCRATCH(any_text_is_parsed_or_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

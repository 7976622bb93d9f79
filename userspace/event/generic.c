#include "event/generic.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#define SOFTWARE(config) EVENT_SOFTWARE, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##config
#define HARDWARE(config) EVENT_HARDWARE, PERF_TYPE_HARDWARE, PERF_COUNT_HW_##config

static const struct generic_event named[] = {
    {"cpu-clock", NULL, SOFTWARE(CPU_CLOCK)},
    {"task-clock", NULL, SOFTWARE(TASK_CLOCK)},
    {"page-faults", "faults", SOFTWARE(PAGE_FAULTS)},
    {"minor-faults", NULL, SOFTWARE(PAGE_FAULTS_MIN)},
    {"major-faults", NULL, SOFTWARE(PAGE_FAULTS_MAJ)},
    {"context-switches", "cs", SOFTWARE(CONTEXT_SWITCHES)},
    {"cpu-migrations", "migrations", SOFTWARE(CPU_MIGRATIONS)},
    {"alignment-faults", NULL, SOFTWARE(ALIGNMENT_FAULTS)},
    {"emulation-faults", NULL, SOFTWARE(EMULATION_FAULTS)},
    {"cgroup-switches", NULL, EVENT_SOFTWARE, PERF_TYPE_SOFTWARE, 11}, /* not in older headers */
    {"cycles", "cpu-cycles", HARDWARE(CPU_CYCLES)},
    {"instructions", NULL, HARDWARE(INSTRUCTIONS)},
    {"cache-references", NULL, HARDWARE(CACHE_REFERENCES)},
    {"cache-misses", NULL, HARDWARE(CACHE_MISSES)},
    {"branches", "branch-instructions", HARDWARE(BRANCH_INSTRUCTIONS)},
    {"branch-misses", NULL, HARDWARE(BRANCH_MISSES)},
    {"bus-cycles", NULL, HARDWARE(BUS_CYCLES)},
    {"stalled-cycles-frontend", "idle-cycles-frontend", HARDWARE(STALLED_CYCLES_FRONTEND)},
    {"stalled-cycles-backend", "idle-cycles-backend", HARDWARE(STALLED_CYCLES_BACKEND)},
    {"ref-cycles", NULL, HARDWARE(REF_CPU_CYCLES)},
};

/* Rows are in the order of the kernel's numbers. The first spelling is the usual one. */
#define SPELLINGS 4
typedef const char *const spellings[SPELLINGS];

static spellings caches[] = {
    {"L1-dcache", "l1-d", "l1d", "L1-data"},
    {"L1-icache", "l1-i", "l1i", "L1-instruction"},
    {"LLC", "L2"},
    {"dTLB", "d-tlb", "Data-TLB"},
    {"iTLB", "i-tlb", "Instruction-TLB"},
    {"branch", "bpu", "btb", "bpc"},
    {"node"},
};
static spellings operations[] = {
    {"load", "loads", "read"},
    {"store", "stores", "write"},
    {"prefetch", "prefetches", "speculative-read", "speculative-load"},
};
static spellings results[] = {{"refs", "Reference", "ops", "access"}, {"misses", "miss"}};

/* For each cache, a bit for each operation that it has. */
static const uint8_t cache_operations[] = {7, 5, 7, 7, 1, 1, 7};

static bool make_cache_event(size_t cache, size_t operation, size_t is_miss,
                             struct generic_event *out)
{
    *out = (struct generic_event){.kind = EVENT_CACHE,
                                  .type = PERF_TYPE_HW_CACHE,
                                  .config = cache | operation << 8 | is_miss << 16};
    snprintf(out->name, sizeof(out->name), "%s-%s%s", caches[cache][0],
             operations[operation][!is_miss], is_miss ? "-misses" : "");
    return cache_operations[cache] >> operation & 1;
}

bool generic_event_at(size_t index, struct generic_event *out)
{
    if (index < ARRAY_LEN(named)) {
        *out = named[index];
        return true;
    }
    index -= ARRAY_LEN(named);
    for (size_t cache = 0; cache < ARRAY_LEN(caches); cache++) {
        for (size_t i = 0; i < 2 * ARRAY_LEN(operations); i++) {
            if (cache_operations[cache] >> i / 2 & 1 && !index--)
                return make_cache_event(cache, i / 2, i % 2, out);
        }
    }
    return false;
}

/* Moves `*text` past a word of the table and the dash after it. Returns its row, or -1. */
static int take_word(const char **text, spellings *rows, size_t row_count)
{
    for (size_t row = 0; row < row_count; row++) {
        for (size_t i = 0; i < SPELLINGS && rows[row][i]; i++) {
            size_t len = strlen(rows[row][i]);

            if (strncasecmp(*text, rows[row][i], len))
                continue;

            const char *end = *text + len;

            if (!*end || (*end == '-' && end[1])) {
                *text = end + (*end == '-');
                return (int)row;
            }
        }
    }
    return -1;
}

bool generic_event_find(const char *name, struct generic_event *out)
{
    for (size_t i = 0; i < ARRAY_LEN(named); i++) {
        if (!strcmp(name, named[i].name) || (named[i].alias && !strcmp(name, named[i].alias))) {
            *out = named[i];
            return true;
        }
    }

    int cache = take_word(&name, caches, ARRAY_LEN(caches));
    int operation = take_word(&name, operations, ARRAY_LEN(operations));
    int result = take_word(&name, results, ARRAY_LEN(results));

    return cache >= 0 && !*name &&
           make_cache_event((size_t)cache, operation < 0 ? 0 : (size_t)operation, result > 0, out);
}

/* Perf maps and jitdumps, read while they grow, and the names in them. */

#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>

#include "base/clock.h"
#include "harness.h"
#include "runtime/jit/code_file.h"
#include "worker/wire.h"

#define NOW_NS (1000 * NS_PER_SECOND)
#define MAX_LOOKUPS 64

enum {
    PERF_MAP,
    JITDUMP,
    FORMAT_COUNT
};

static void look_up(const struct code_file *file, uint64_t address, uint64_t time_ns)
{
    const struct code_body *body = code_file_find(file, address, time_ns);
    AUTO_JIT_NAME struct jit_name name = {0};

    if (!body)
        return;
    REQUIRE(address - body->start < body->len);
    code_file_is_ambiguous(file, body, address, 0);
    if (file->format->describe(file, body, address, &name))
        REQUIRE(name.function);
}

void fuzz_one(struct span input)
{
    struct code_files shared = {0};
    struct code_file file = {
        .format = fuzz_choose(&input, FORMAT_COUNT) == JITDUMP ? &jitdump_format : &perf_map_format,
        .shared = &shared,
        .label = xstrdup("input"),
        .fd = fcntl(fuzz_file((struct span){input.data, input.len / 2}), F_DUPFD_CLOEXEC, 0)};

    code_file_poll(&file, NOW_NS);
    fuzz_file(input);
    do
        code_file_poll(&file, NOW_NS + NS_PER_SECOND);
    while (file.is_behind);
    REQUIRE(shared.body_count == file.reading.index.bodies.len + file.previous.bodies.len);
    for (size_t i = 0; i < MIN(file.reading.index.bodies.len, MAX_LOOKUPS); i++) {
        const struct code_body *body = &file.reading.index.bodies.items[i];

        look_up(&file, body->start, body->born_ns);
        look_up(&file, body->start + body->len - 1, UINT64_MAX);
        look_up(&file, body->start + body->len, 0);
    }
    code_file_free(&file);
}

static const char *const names[] = {
    "JS:*serve /app/main.js:12:3",
    "LazyCompile:~ file:///app/a.mjs:1",
    "Eval:^ node:internal/main:1:1",
    "Builtin:ArrayMap",
    "BytecodeHandler:Add",
    "RegExp:^a+$",
    "py::Class.method:/app/a.py",
    "long a.b.Hot.fib(int, java.lang.String[])",
    "La/b/Hot;::fib",
    "void [System.Private.CoreLib] A.B::C(int32)[OptimizedTier1]",
    "TRACE-1$main$/a.php$3",
};

static void put_record(struct bytes *out, uint32_t id, struct bytes *payload)
{
    wire_put_u32(out, id);
    wire_put_u32(out, (uint32_t)payload->len + 16);
    wire_put_u64(out, NOW_NS - NS_PER_SECOND + out->len);
    VEC_APPEND(out, payload->items, payload->len);
    payload->len = 0;
}

static void seed_jitdump(const char *name, uint32_t padding)
{
    const uint32_t header[10] = {0x4a695444, 1, sizeof(header), 62, padding};
    const uint64_t lines[] = {0x1000, 2, 0x1040, 12}, second_line[] = {0x1050, 14};
    const uint64_t load[] = {1, 0x1000, 0x1000, 0x80, 1}, move[] = {1, 0, 0x1000, 0x2000, 0x80, 1};
    AUTO_BYTES struct bytes seed = {0};
    AUTO_BYTES struct bytes payload = {0};

    VEC_APPEND(&seed, header, sizeof(header));
    VEC_APPEND(&payload, lines, sizeof(lines));
    wire_put_string(&payload, "/app/main.js");
    VEC_APPEND(&payload, second_line, sizeof(second_line));
    wire_put_string(&payload, padding ? "/app/main.js" : "\xff");
    put_record(&seed, 2, &payload);
    VEC_APPEND(&payload, load, sizeof(load));
    wire_put_string(&payload, name);
    put_record(&seed, 0, &payload);
    VEC_APPEND(&payload, move, sizeof(move));
    put_record(&seed, 1, &payload);
    seed_write_choice(JITDUMP, bytes_span(&seed));
}

static void seed_perf_map(const char *path, struct span content)
{
    (void)path;
    for (size_t at = 0; at < content.len; at += content.len / 16 + 1)
        seed_write_choice(PERF_MAP, (struct span){content.data + at, MIN(content.len - at, KIB)});
}

void fuzz_make_seeds(void)
{
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        AUTO_FREE char *map = xasprintf("1000 80 %s\n0x1040 0x10 %s\r\n", names[i], names[0]);

        seed_write_choice(PERF_MAP, fuzz_span(map));
        seed_jitdump(names[i], 0);
        seed_jitdump(names[i], 0xdeadbeef);
    }
    seed_each_fixture("data-*.perf-map", seed_perf_map);
}

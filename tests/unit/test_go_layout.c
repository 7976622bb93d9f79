/* A real Go program whose table is rewritten as a later release might lay it out. Whatever is then
 * said of an address is what the sound file says, or less, and a loss is reported. */
#include <fcntl.h>
#include <sys/mman.h>

#include "checks.h"
#include "elf/go_table.h"
#include "symbolize/go_names.h"
#include "unwind/cfi_file.h"

#define PLACE_COUNT 400
#define TEXT_BYTES 2048

struct answer {
    char function[TEXT_BYTES]; /* the outermost */
    char frames[TEXT_BYTES];   /* "" where there is only that name */
};

static struct {
    int fd;
    struct elf_file file;
    struct go_table *table; /* of the sound file, as is all that follows */
    struct bytes image;
    uint64_t places[PLACE_COUNT];
    struct answer answers[PLACE_COUNT];
    uint32_t chunk; /* the one with the runtime's assembly */
    struct unwind_table *rules;
} sound;

/* The copy that is being rewritten. */
static uint8_t *image;

static uint64_t offset_of(uint64_t address)
{
    return elf_file_range_at(&sound.file, address).offset;
}

static uint32_t *words_at(uint64_t address)
{
    return (uint32_t *)(image + offset_of(address));
}

static uint32_t *record_of(uint32_t index)
{
    const struct go_module *module = &sound.table->module;
    uint32_t *list = words_at(module->header_address + module->header.functions_offset);

    return list + list[2 * index + 1] / sizeof(*list);
}

static bool is_since_1_20(void)
{
    return sound.table->module.header.magic == GO_MAGIC_1_20;
}

static size_t fixed_words(void)
{
    return is_since_1_20() ? 11 : 10;
}

static uint32_t function_count(void)
{
    return (uint32_t)sound.table->module.header.function_count;
}

static void swap(uint32_t *words, size_t a, size_t b)
{
    uint32_t kept = words[a];

    words[a] = words[b];
    words[b] = kept;
}

static struct go_function function_named(const char *name)
{
    struct go_function function;

    for (uint32_t i = 0; go_table_function(sound.table, i, &function); i++) {
        if (go_table_is_named(sound.table, i, name) && function.flags & GO_ASSEMBLY)
            return function;
    }
    fail_msg("there is no %s", name);
    return function;
}

static void ask(struct go_names *names, uint64_t address, struct answer *out)
{
    struct named_frame frames[NAMED_FRAMES_MAX];
    size_t count = names ? go_names_find(names, address, frames) : 0;

    snprintf(out->function, TEXT_BYTES, "%s", count ? frames[count - 1].name : "");
    out->frames[0] = '\0';
    for (size_t i = 0; i < count && (count > 1 || frames[0].line || *frames[0].filename); i++) {
        size_t len = strlen(out->frames);

        snprintf(out->frames + len, TEXT_BYTES - len, "%s %s:%u from %u; ", frames[i].name,
                 frames[i].filename, frames[i].line, frames[i].start_line);
    }
}

static struct unwind_table *rules_of(const struct elf_file *file)
{
    AUTO_CFI_FILE struct cfi_file cfi = {0};

    cfi_file_open(file, &cfi);
    return cfi_file_table(&cfi, sound.chunk);
}

static int build_program(void **state)
{
    if (system("go version >/dev/null")) /* NOLINT(cert-env33-c,bugprone-command-processor) */
        return 0;
    scratch_enter(state);
    /* NOLINTNEXTLINE(cert-env33-c,bugprone-command-processor) */
    assert_int_equal(system("echo 'package main; func main() {}' >a.go && "
                            "go build -ldflags='-s -w' -o a a.go"),
                     0);
    sound.fd = open("a", O_RDONLY);
    scratch_remove(state);
    assert_ok(elf_file_open(sound.fd, &sound.file));
    sound.table = go_table_open(&sound.file);
    assert_non_null(sound.table);
    assert_int_equal(sound.table->lost_parts, 0);
    image = xcalloc(sound.file.size_bytes, 1);

    struct go_names *names = go_names_open(&sound.file);
    struct go_function function;

    for (uint32_t i = 0; i < PLACE_COUNT; i++) {
        assert_true(go_table_function(sound.table, i * function_count() / PLACE_COUNT, &function));
        sound.places[i] = function.start + (function.end - function.start) / 3;
        ask(names, sound.places[i], &sound.answers[i]);
    }
    go_names_free(names);
    sound.chunk = (uint32_t)(offset_of(function_named("runtime.morestack").start) >> CHUNK_SHIFT);
    sound.rules = rules_of(&sound.file);
    return 0;
}

static int free_program(void **state)
{
    (void)state;
    if (!sound.table)
        return 0;
    go_table_close(&sound.table);
    elf_file_close(&sound.file);
    close(sound.fd);
    free(sound.rules);
    free(image);
    return 0;
}

static void begin_rewrite(void)
{
    if (!sound.table) {
        print_message("go is not installed\n");
        skip();
    }
    elf_file_read(&sound.file, 0, image, sound.file.size_bytes);
}

struct losses {
    size_t functions;
    size_t frames;
    size_t rules;
    bool is_reported;
};

static size_t count_lost_rules(const struct elf_file *file, bool has_table, const char *change)
{
    AUTO_FREE struct unwind_table *rules = rules_of(file);
    size_t lost = 0;

    for (uint32_t at = 0; at < CHUNK_BYTES; at++) {
        const struct unwind_rule *truth = unwind_table_find(sound.rules, (uint16_t)at);
        const struct unwind_rule *rule = unwind_table_find(rules, (uint16_t)at);
        uint64_t address = 0;
        struct go_function function;

        if (!memcmp(rule, truth, sizeof(*rule)))
            continue;
        lost++;
        if (rule->kind == RULE_UNSUPPORTED || !has_table)
            continue;
        /* Padding never runs. */
        elf_file_offset_to_address(file, (uint64_t)sound.chunk << CHUNK_SHIFT | at, &address);
        go_table_function(sound.table, go_table_search(sound.table, address), &function);
        if (go_value_at(sound.table, &function, function.lines, address) >= 0)
            fail_msg("%s: %#lx has a false rule", change, address);
    }
    return lost;
}

/* Fails on any false answer. */
static struct losses judge_rewrite(const char *change, size_t a, size_t b)
{
    AUTO_FD int fd = memfd_create("go", 0);
    AUTO_ELF_FILE struct elf_file file = {0};
    AUTO_FREE char *what = xasprintf("%s, %zu and %zu", change, a, b);
    struct losses lost = {0};

    assert_int_equal(write(fd, image, sound.file.size_bytes), sound.file.size_bytes);
    assert_ok(elf_file_open(fd, &file));

    struct go_names *names = go_names_open(&file);
    AUTO_ERROR struct error *fault = go_names_fault(names, &file);

    for (size_t i = 0; i < PLACE_COUNT; i++) {
        const struct answer *truth = &sound.answers[i];
        struct answer got;

        ask(names, sound.places[i], &got);
        if (!*truth->function)
            continue;
        if ((*got.function && strcmp(got.function, truth->function) != 0) ||
            (*got.frames && strcmp(got.frames, truth->frames) != 0))
            fail_msg("%s: %s %s\nis really %s", what, got.function, got.frames, truth->frames);
        lost.functions += !*got.function;
        lost.frames += !*got.frames;
    }
    lost.rules = count_lost_rules(&file, names, what);
    lost.is_reported = fault;
    go_names_free(names);
    if (lost.frames && !fault)
        fail_msg("%s: %zu places lose frames in silence", what, lost.frames);
    return lost;
}

static uint64_t *module_words(void)
{
    uint64_t *words = memmem(image, sound.file.size_bytes, sound.table->module.words, 16);

    assert_non_null(words);
    return words;
}

/* As Go 1.27 did. */
TEST(fields_of_moduledata_may_move)
{
    for (size_t at = 2; at < 48; at += 3) {
        begin_rewrite();

        uint64_t *words = module_words();

        memmove(words + at + 3, words + at, (64 - at) * sizeof(*words));
        for (size_t i = 0; i < 3; i++)
            words[at + i] = sound.table->function_data_address + 16 * (i + 1);

        struct losses lost = judge_rewrite("new words in moduledata", at, 3);

        assert_int_equal(lost.frames + lost.rules + lost.is_reported, 0);
    }
}

TEST(without_gofunc_only_inlined_calls_and_lines_are_lost)
{
    begin_rewrite();

    uint64_t *words = module_words();

    for (size_t i = 0; i < GO_MODULE_WORDS; i++)
        words[i] += words[i] == sound.table->function_data_address ? 16 : 0;

    struct losses lost = judge_rewrite("no gofunc", 0, 0);

    assert_true(lost.frames > PLACE_COUNT / 2);
    assert_int_equal(lost.functions + lost.rules, 0);
}

TEST(an_unknown_header_is_refused)
{
    for (size_t a = 4; a < 9; a++) {
        for (size_t b = 1; b < a; b++) {
            begin_rewrite();
            swap(words_at(sound.table->module.header_address), 2 * a, 2 * b);
            assert_true(judge_rewrite("header", a, b).is_reported);
        }
    }
    begin_rewrite();
    (*words_at(sound.table->module.header_address)) = GO_MAGIC_1_20 + 1;
    assert_true(judge_rewrite("magic", 0, 0).is_reported);
}

TEST(no_order_of_a_records_fields_gives_false_answers)
{
    begin_rewrite();
    for (size_t a = 1; a < fixed_words(); a++) {
        for (size_t b = 0; b < a; b++) {
            begin_rewrite();
            for (uint32_t i = 0; i < function_count(); i++)
                swap(record_of(i), a, b);
            /* Neither the size of the arguments nor the place of deferreturn is read. */
            assert_int_equal(judge_rewrite("record", a, b).is_reported, a != 3 || b != 2);
        }
    }
}

TEST(a_new_field_in_a_record_gives_no_false_answers)
{
    begin_rewrite();
    for (size_t at = 1; at <= fixed_words(); at++) {
        begin_rewrite();
        for (uint32_t i = 0; i + 1 < function_count(); i++) {
            uint32_t *field = record_of(i) + at;

            /* There is no room for the record's last word, which is seldom read. */
            if (field < record_of(i + 1)) {
                memmove(field + 1, field, (size_t)(record_of(i + 1) - field - 1) * sizeof(*field));
                *field = 0;
            }
        }
        assert_true(judge_rewrite("new field", at, 0).is_reported);
    }
}

TEST(renumbered_tables_cost_the_inlined_calls)
{
    for (size_t other = 0; other < 10; other++) {
        bool is_data = other >= 4;
        size_t ours = is_data ? 3 : 2;
        size_t theirs = is_data ? other - 4 : other;

        if (ours == theirs)
            continue;
        begin_rewrite();
        for (uint32_t i = 0; i < function_count(); i++) {
            uint32_t *record = record_of(i);
            uint32_t *list = record + fixed_words() + (is_data ? record[7] : 0);
            size_t len = is_data ? record[fixed_words() - 1] >> 24 : record[7];

            if (ours < len && theirs < len)
                swap(list, ours, theirs);
            else if (ours < len)
                list[ours] = is_data ? UINT32_MAX : 0;
        }

        struct losses lost = judge_rewrite(is_data ? "funcdata" : "pcdata", ours, theirs);

        assert_true(lost.is_reported);
        assert_int_equal(lost.functions + lost.rules, 0);
    }
}

/* An index comes up many times, and its call is rewritten once. */
static void swap_in_trees(size_t call_words, size_t a, size_t b)
{
    const uint8_t *before = sound.image.items;
    struct go_function function;

    for (uint32_t i = 0; go_table_function(sound.table, i, &function); i++) {
        uint32_t *tree = words_at(sound.table->function_data_address + function.inline_tree);

        for (struct go_values at = go_values_begin(sound.table, &function, function.inline_indexes);
             go_values_next(sound.table, &at);) {
            uint32_t *call = tree + (at.value < 0 ? 0 : (size_t)at.value * call_words);

            if (at.value >= 0 && !memcmp(call, before + ((uint8_t *)call - image), 4 * call_words))
                swap(call, a, b);
        }
    }
}

TEST(no_order_of_an_inlined_calls_fields_gives_false_answers)
{
    begin_rewrite();
    VEC_APPEND(&sound.image, image, sound.file.size_bytes);

    size_t call_words = is_since_1_20() ? 4 : 5;

    /* The older record begins with three words that are not read. */
    for (size_t a = is_since_1_20() ? 1 : 3; a < call_words; a++) {
        for (size_t b = 0; b < a; b++) {
            begin_rewrite();
            swap_in_trees(call_words, a, b);

            struct losses lost = judge_rewrite("inlined call", a, b);

            assert_true(lost.is_reported);
            assert_int_equal(lost.functions + lost.rules, 0);
        }
    }
    VEC_FREE(&sound.image);
}

TEST(renumbered_flags_cost_only_the_rules_of_assembly)
{
    for (unsigned a = 0; a < 3; a++) {
        for (unsigned b = a + 1; b < 4; b++) {
            begin_rewrite();
            for (uint32_t i = 0; i < function_count(); i++) {
                uint8_t *flags = (uint8_t *)(record_of(i) + fixed_words() - 1) + 1;

                if ((*flags >> a ^ *flags >> b) & 1)
                    *flags ^= (uint8_t)(1 << a | 1 << b);
            }

            struct losses lost = judge_rewrite("flags", a, b);

            assert_true(lost.is_reported);
            assert_int_equal(lost.frames, 0);
            assert_in_range(lost.rules, 1, CHUNK_BYTES - 1);
        }
    }
}

#ifdef __x86_64__

/* The last byte of each instruction is the offset of a field of `g` or of `m`. */
TEST(moved_fields_of_a_goroutine_end_the_stack)
{
    static const struct {
        const char *function;
        const char *instruction;
    } cases[] = {
        {"runtime.systemstack", "\x48\x8b\x58\x30"},       /* g.m */
        {"runtime.systemstack", "\x48\x8b\x60\x38"},       /* g.sched.sp */
        {"runtime.systemstack", "\x49\x89\xd6"},           /* g in r14 */
        {"runtime.morestack", "\x48\x8b\x04\x24\x48\x89"}, /* g.sched.pc */
        {"runtime.asmcgocall", "\x48\x8b\x7f\x08"},        /* g.stack.hi */
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        begin_rewrite();

        struct go_function function = function_named(cases[i].function);
        uint8_t *code = image + offset_of(function.start);
        uint8_t *end = code + (function.end - function.start);
        size_t len = strlen(cases[i].instruction);
        size_t last = !strcmp(cases[i].function, "runtime.morestack") ? len + 1 : len - 1;

        while ((code = memmem(code, (size_t)(end - code), cases[i].instruction, len))) {
            code[last] += 8;
            code += len;
        }
        assert_true(judge_rewrite(cases[i].function, i, 0).rules > 0);
    }
}

#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fields_of_moduledata_may_move),
        cmocka_unit_test(without_gofunc_only_inlined_calls_and_lines_are_lost),
        cmocka_unit_test(an_unknown_header_is_refused),
        cmocka_unit_test(no_order_of_a_records_fields_gives_false_answers),
        cmocka_unit_test(a_new_field_in_a_record_gives_no_false_answers),
        cmocka_unit_test(renumbered_tables_cost_the_inlined_calls),
        cmocka_unit_test(no_order_of_an_inlined_calls_fields_gives_false_answers),
        cmocka_unit_test(renumbered_flags_cost_only_the_rules_of_assembly),
#ifdef __x86_64__
        cmocka_unit_test(moved_fields_of_a_goroutine_end_the_stack),
#endif
    };

    return cmocka_run_group_tests(tests, build_program, free_program);
}

/* The steps for arm64, on any machine. */
#define __TARGET_ARCH_arm64 /* NOLINT: bpf/arch/arch.h goes by this name */

#include "checks.h"
#include "hotspot_home.h"

#include "runtime/hotspot/walk.h"

#define CODE (MEMORY_START + 0x1000)
#define CALLER (MEMORY_START + 0x3004)
#define STALE (MEMORY_START + 0x3104)
#define STACK_TOP (MEMORY_START + 0xf000)
#define CALLER_FP 0x1234

/* An instruction, and the state in which a sample finds the thread before it. */
struct row {
    uint32_t code;
    uint32_t pushed;
    enum {
        LINKED,
        SAVED,
        FP_SET
    } state; /* LINKED: only x30 has the return address */
};

static void check_rows(const struct row *rows, size_t count, uint32_t frame_bytes, bool is_nmethod)
{
    for (size_t at = 0; at < count; at++) {
        AUTO_FREE struct walk_home *home = xcalloc(1, sizeof(*home));
        bool is_saved = rows[at].state != LINKED;

        home->layout.code_cache = (struct hotspot_range){MEMORY_START, 0x4000};
        *hotspot_blob(home) = (struct hotspot_blob){.extent = {CODE, 0x1000},
                                                    .entry = CODE,
                                                    .stubs = CODE + 0x800,
                                                    .frame_bytes = frame_bytes,
                                                    .is_nmethod = is_nmethod};
        for (size_t i = 0; i < count; i++)
            put_word(home, CODE + 4 * i, rows[i].code);
        put_word(home, CALLER - 4, 0x97fff800); /* bl CODE */
        /* A wrong frame size would find something that passes for a return address. */
        for (uint64_t address = STACK_TOP - 0x1000; address < STACK_TOP + 0x800; address += 8)
            put_word(home, address, STALE);
        if (is_saved) {
            put_word(home, STACK_TOP - 16, CALLER_FP);
            put_word(home, STACK_TOP - 8, CALLER);
        }
        home->registers[ARCH_SP_REGISTER] = STACK_TOP - rows[at].pushed;
        home->registers[ARCH_FP_REGISTER] = rows[at].state == FP_SET ? STACK_TOP - 16 : CALLER_FP;
        home->registers[ARCH_LINK_REGISTER] = is_saved ? STALE : CALLER;

        struct walk_state state = walk_state_at(CODE + 4 * at, home->registers);

        assert_int_equal(walker_step(home, &state, NULL), STACK_UNFINISHED);
        assert_int_equal(state.registers.ip, CALLER);
        assert_int_equal(state.registers.sp, STACK_TOP);
        assert_int_equal(state.registers.fp, CALLER_FP);
    }
}

TEST(every_instruction_of_a_small_method_has_its_caller)
{
    static const struct row rows[] = {
        {0xd503201f, 0, LINKED},  /* nop */
        {0xd100c3ff, 0, LINKED},  /* sub sp, sp, #48 */
        {0xa9027bfd, 48, LINKED}, /* stp x29, x30, [sp, #32] */
        {0xa9407bfd, 48, SAVED},  /* ldp x29, x30, [sp]: C2's own values */
        {0xa9bf27ff, 48, SAVED},  /* stp xzr, x9, [sp, #-16]! */
        {0xd63f0100, 64, SAVED},  /* blr x8 */
        {0x910043ff, 64, SAVED},  /* add sp, sp, #16 */
        {0xa9427bfd, 48, SAVED},  /* ldp x29, x30, [sp, #32] */
        {0x9100c3ff, 48, LINKED}, /* add sp, sp, #48 */
        {0xeb2863ff, 0, LINKED},  /* cmp sp, x8 */
        {0x54000048, 0, LINKED},  /* b.hi .+8 */
        {0xd65f03c0, 0, LINKED},  /* ret */
        {0xd61f0100, 0, LINKED},  /* br x8 */
    };

    check_rows(rows, ARRAY_LEN(rows), 48, true);
}

TEST(every_instruction_of_a_large_method_has_its_caller)
{
    static const struct row rows[] = {
        {0xa9bf7bfd, 0, LINKED},   /* stp x29, x30, [sp, #-16]! */
        {0x910003fd, 16, SAVED},   /* mov x29, sp */
        {0xd11003ff, 16, FP_SET},  /* sub sp, sp, #1024 */
        {0x911003ff, 1040, SAVED}, /* add sp, sp, #1024 */
        {0xa8c17bfd, 16, SAVED},   /* ldp x29, x30, [sp], #16 */
        {0xd65f03c0, 0, LINKED},   /* ret */
    };

    check_rows(rows, ARRAY_LEN(rows), 1040, true);
}

TEST(every_instruction_of_a_stub_has_its_caller)
{
    static const struct row framed[] = {
        {0xa9bf7bfd, 0, LINKED},  /* stp x29, x30, [sp, #-16]! */
        {0x910003fd, 16, SAVED},  /* mov x29, sp */
        {0xd100c3ff, 16, FP_SET}, /* sub sp, sp, #48 */
        {0x910003bf, 64, FP_SET}, /* mov sp, x29 */
        {0xa8c17bfd, 16, FP_SET}, /* ldp x29, x30, [sp], #16 */
        {0xd65f03c0, 0, LINKED},  /* ret */
    };
    static const struct row frameless_loop[] = {
        {0x6dbe27e8, 0, LINKED},  /* stp d8, d9, [sp, #-32]! */
        {0xb4000060, 32, LINKED}, /* cbz x0, .+12 */
        {0xd1000400, 32, LINKED}, /* sub x0, x0, #1 */
        {0x17fffffe, 32, LINKED}, /* b .-8 */
        {0x6cc227e8, 32, LINKED}, /* ldp d8, d9, [sp], #32 */
        {0xd65f03c0, 0, LINKED},  /* ret */
    };

    check_rows(framed, ARRAY_LEN(framed), 0, false);
    check_rows(frameless_loop, ARRAY_LEN(frameless_loop), 0, false);
}

TEST(a_jump_out_of_a_stub_does_not_hide_its_frame)
{
    static const uint32_t codes[] = {0xb4000048 /* cbz x8, .+8 */, ARM64_BR_X8, ARM64_MOV_SP_FP};
    AUTO_FREE struct walk_home *home = xcalloc(1, sizeof(*home));

    hotspot_blob(home)->extent = (struct hotspot_range){CODE, 0x1000};
    memcpy(home->bytes + (CODE - MEMORY_START), codes, sizeof(codes));
    assert_int_equal(hotspot_scan(home, SCAN_OF_STUB, CODE), SCAN_USES_FP);
}

TEST(the_scans_of_one_sample_share_a_limit)
{
    AUTO_FREE struct walk_home *home = xcalloc(1, sizeof(*home));

    *hotspot_blob(home) = (struct hotspot_blob){.extent = {CODE, 0x1000}, .frame_bytes = 48};
    /* Each of these jumps takes a read. */
    put_word(home, CODE, 0x14000100);        /* b .+1024 */
    put_word(home, CODE + 1024, 0x17ffff00); /* b .-1024 */
    for (int frame = 0; frame < RUNTIME_MAX_FRAMES; frame++)
        assert_int_equal(hotspot_scan(home, SCAN_OF_STUB, CODE), SCAN_LOSES_TRACK);
    assert_true(home->read_count <= SAMPLE_SCAN_INSTRUCTIONS + STUB_SCAN_INSTRUCTIONS);

    struct walk_state walk = walk_state_at(CODE, home->registers);

    assert_int_equal(hotspot_waiting_frame_bytes(home, &walk), 0);
    walker_begin(home);
    assert_int_equal(hotspot_waiting_frame_bytes(home, &walk), 48);
}

TEST(a_walk_through_garbage_ends)
{
    static const uint32_t codes[] = {0xa9bf7bfd, 0x910003fd, 0x910003bf, 0xa8c17bfd, 0xd65f03c0,
                                     0x17fffffe, 0xb4000060, 0x927cee9f, 0x97fffff0, 0x910043ff};
    AUTO_FREE struct walk_home *home = xcalloc(1, sizeof(*home));
    uint64_t seed = 1;
    size_t steps = 0;

    home->layout = (struct hotspot_layout){
        .code_cache = {MEMORY_START, 0x4000},
        .interpreter = {MEMORY_START, 0x1000},
        .method_entries = {MEMORY_START + 0x400, 0x400},
        .interpreter_bcp = ARM64_INTERPRETER_BCP,
        .arm64 = {.entries = {{0x100, 0x120, 0x300}}, .caller_sp_register = 13}};
    for (int round = 0; round < 20000; round++) {
        for (uint64_t at = 0; round % 200 == 0 && at < MEMORY_BYTES - 8;
             at += at < 0x4000 ? 4 : 8) {
            uint64_t word = random_next(&seed);

            if (at >= 0x4000)
                word = MEMORY_START + (word >> 8) % (word % 2 ? 0x4000 : MEMORY_BYTES) / 8 * 8;
            else if (word % 3)
                word = codes[(word >> 8) % ARRAY_LEN(codes)];
            put_word(home, MEMORY_START + at, word);
        }
        for (size_t i = 0; i < ARCH_REGISTER_COUNT; i++)
            home->registers[i] = MEMORY_START + random_next(&seed) % MEMORY_BYTES / 16 * 16;
        home->frame_count = 0;
        walker_begin(home);
        *hotspot_blob(home) = (struct hotspot_blob){.extent = {CODE, 0x3000},
                                                    .entry = CODE,
                                                    .stubs = CODE + 0x2800,
                                                    .frame_bytes = (uint32_t)round % 5 * 16,
                                                    .is_nmethod = round % 2};

        struct walk_state walk =
            walk_state_at(MEMORY_START + random_next(&seed) % 0x1000 * 4, home->registers);
        uint32_t end;

        while ((end = walker_step(home, &walk, NULL)) == STACK_UNFINISHED)
            steps++;
        assert_true(end != STACK_WHOLE);
    }
    assert_true(steps > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_instruction_of_a_small_method_has_its_caller),
        cmocka_unit_test(every_instruction_of_a_large_method_has_its_caller),
        cmocka_unit_test(every_instruction_of_a_stub_has_its_caller),
        cmocka_unit_test(a_jump_out_of_a_stub_does_not_hide_its_frame),
        cmocka_unit_test(the_scans_of_one_sample_share_a_limit),
        cmocka_unit_test(a_walk_through_garbage_ends),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

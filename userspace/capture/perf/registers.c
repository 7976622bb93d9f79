#include "capture/perf/registers.h"

#include <asm/perf_regs.h>
#include <sys/syscall.h>

#include "base/cursor.h"

#ifdef __x86_64__

#define IP_BIT PERF_REG_X86_IP
#define RCX_REGISTER 2

static unsigned bit_of(unsigned number)
{
    static const uint8_t first[] = {PERF_REG_X86_AX, PERF_REG_X86_DX, PERF_REG_X86_CX,
                                    PERF_REG_X86_BX, PERF_REG_X86_SI, PERF_REG_X86_DI,
                                    PERF_REG_X86_BP, PERF_REG_X86_SP};

    return number < sizeof(first) ? first[number] : PERF_REG_X86_R8 + number - sizeof(first);
}

/* `syscall` leaves its return address in rcx. A sample does not have the call's number. */
bool user_registers_may_end_program(const struct user_registers *registers)
{
    return registers->numbered[RCX_REGISTER] == registers->ip;
}

#else

#define IP_BIT PERF_REG_ARM64_PC
#define CALL_NUMBER_REGISTER 8

static unsigned bit_of(unsigned number)
{
    return PERF_REG_ARM64_X0 + number;
}

bool user_registers_may_end_program(const struct user_registers *registers)
{
    uint64_t call = registers->numbered[CALL_NUMBER_REGISTER];

    return call == SYS_exit || call == SYS_exit_group || call == SYS_execve || call == SYS_execveat;
}

#endif

uint64_t user_registers_mask(void)
{
    uint64_t mask = UINT64_C(1) << IP_BIT;

    for (unsigned number = 0; number < ARCH_REGISTER_COUNT; number++)
        mask |= UINT64_C(1) << bit_of(number);
    return mask;
}

static bool read_register(const struct sample_record *sample, unsigned bit, uint64_t *out)
{
    struct cursor cursor = cursor_over(sample->registers);
    uint64_t before = sample->register_mask & ((UINT64_C(1) << bit) - 1);

    if (!(sample->register_mask >> bit & 1))
        cursor_fail(&cursor);
    cursor_seek(&cursor, (uint64_t)__builtin_popcountll(before) * sizeof(uint64_t));
    *out = cursor_u64(&cursor);
    return !cursor.failed;
}

bool user_registers_read(const struct sample_record *sample, struct user_registers *out)
{
    bool has_all = read_register(sample, IP_BIT, &out->ip);

    for (unsigned number = 0; number < ARCH_REGISTER_COUNT; number++) {
        if (!read_register(sample, bit_of(number), &out->numbered[number]))
            has_all &= number != ARCH_SP_REGISTER && number != ARCH_FP_REGISTER;
    }
    return has_all;
}

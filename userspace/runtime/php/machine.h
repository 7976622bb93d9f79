/* What the witnesses ask of a function's machine code, for each architecture. The functions are
 * small and are read for a few patterns; none is disassembled. */
#pragma once

#include "base/bytes.h"
#include "runtime/php/layout.h"

#define PHP_MAX_ADDRESSES 4

struct php_machine_code {
    struct span bytes;
    uint64_t address;
};

struct php_addresses {
    uint64_t addresses[PHP_MAX_ADDRESSES];
    size_t count;
};

struct php_member {
    uint64_t offset;
    bool is_word;      /* so a narrower access there is to some other member */
    uint64_t variable; /* the address of the one that has the member, or 0 */
};

struct php_machine {
    size_t stat_bytes; /* the size of its struct stat */

    /* Whether it reaches the member, from a register or by its address. */
    bool (*uses)(struct php_machine_code code, struct php_member member);

    /* Whether it puts that number in the register for results. */
    bool (*returns)(struct php_machine_code code, uint8_t number);

    /* The first words that it loads from fixed addresses, such as those of the GOT. */
    struct php_addresses (*slots)(struct php_machine_code code);

    /* Where its first jumps out of itself go. Some may be no jumps. */
    struct php_addresses (*exits)(struct php_machine_code code);

    /* The distance from the thread pointer that a program's linker has written into it, or 0. */
    int64_t (*thread_distance)(struct php_machine_code code);

    /* For the code of jump_fcontext. Gives zeros where it has another form. */
    struct php_saved_registers (*saved_registers)(struct php_machine_code code);
};

extern const struct php_machine php_amd64;
extern const struct php_machine php_aarch64;

/* The profiler's walk, in a third home: a stopped thread, whose memory it reads as BPF does. */
#pragma once

#include "abi/sample.h"
#include "tracee.h"

struct walker_options {
    bool by_frame_pointers; /* as --unwind fp */
    bool ignores_cfi;       /* so that all code has to be traced */
    bool guesses;           /* a fault: follows the frame pointer out of code that has no rule */
};

struct walked {
    uint32_t end;
    bool ends_in_go;
    size_t len;
    uint64_t callers[USER_MAX_FRAMES - 1];
    uint64_t stack_pointers[USER_MAX_FRAMES - 1];
    bool follows_gap[USER_MAX_FRAMES - 1];
};

struct walker;

struct walker *walker_new(pid_t pid, uint64_t entry_sp, struct walker_options options);

/* After a system call. */
void walker_forget_mappings(struct walker *walker);

void walker_walk(struct walker *walker, const struct registers *registers, struct walked *out);

/* FILE+0xOFFSET. Caller frees. */
char *walker_place(struct walker *walker, uint64_t address);

/* A stack that is kept for as long as its thread waits, and that several samples may refer to. */
#pragma once

#include "base/bytes.h"
#include "capture/chain.h"

/* It owns its frames and names. */
struct held_stack {
    uint32_t users;
    struct sample head; /* as it was taken; but `stack_end` follows the walk */
    struct chain kernel;
    struct chain user;
    struct runtime_chain runtime;
    struct span cgroup_names;
    size_t kernel_walked; /* the user frames whose rules the kernel chose; SIZE_MAX for all */
    void *walk;           /* the finisher's, while it has yet to fill in `user` */
};

struct held_stack *held_stack_new(const struct sample *head, struct chain kernel, struct chain user,
                                  struct runtime_chain runtime, struct span cgroup_names);
struct held_stack *held_stack_retain(struct held_stack *stack);
void held_stack_release(struct held_stack *stack);

void held_stack_set_user(struct held_stack *stack, struct chain user, struct runtime_chain runtime);

#include "capture/held_stack.h"

#include <stdlib.h>

static struct chain copy_chain(struct chain chain)
{
    return (struct chain){chain.len ? xmemdup(chain.frames, chain.len * sizeof(uint64_t)) : NULL,
                          chain.len};
}

static struct runtime_chain copy_runtime_chain(struct runtime_chain chain)
{
    return (struct runtime_chain){
        chain.len ? xmemdup(chain.frames, chain.len * sizeof(*chain.frames)) : NULL, chain.len};
}

struct held_stack *held_stack_new(const struct sample *head, struct chain kernel, struct chain user,
                                  struct runtime_chain runtime, struct span cgroup_names)
{
    struct held_stack *stack = xcalloc(1, sizeof(*stack));

    *stack = (struct held_stack){
        .users = 1,
        .head = *head,
        .kernel = copy_chain(kernel),
        .user = copy_chain(user),
        .runtime = copy_runtime_chain(runtime),
        .kernel_walked = SIZE_MAX,
    };
    if (cgroup_names.len) {
        stack->cgroup_names =
            (struct span){xmemdup(cgroup_names.data, cgroup_names.len), cgroup_names.len};
    }
    return stack;
}

struct held_stack *held_stack_retain(struct held_stack *stack)
{
    stack->users++;
    return stack;
}

void held_stack_release(struct held_stack *stack)
{
    if (!stack || --stack->users)
        return;
    free((void *)stack->kernel.frames);
    free((void *)stack->user.frames);
    free((void *)stack->runtime.frames);
    free((void *)stack->cgroup_names.data);
    free(stack);
}

void held_stack_set_user(struct held_stack *stack, struct chain user, struct runtime_chain runtime)
{
    free((void *)stack->user.frames);
    free((void *)stack->runtime.frames);
    stack->user = copy_chain(user);
    stack->runtime = copy_runtime_chain(runtime);
}

/* The runtimes' readers and walkers, over memory and facts that are made of the input. */

#include "runtime_input.h"

void fuzz_one(struct span input)
{
    runtime_input_replay(input, NULL);
}

static void take_recording(const char *path, struct span content)
{
    (void)path;
    seed_write(content);
}

void fuzz_make_seeds(void)
{
    seed_each_fixture("runtime-*", take_recording);
}

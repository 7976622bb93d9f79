#include "countdown.h"

#include <elf.h>

#include "abi/heap_hooks.h"
#include "odds.h"

#define RANDOM_STEP 0x9e3779b97f4a7c15ULL

typedef void fork_handler(void);

/* Each is missing from some C library, and a program may have none at all. */
__attribute__((weak)) extern char **environ;
__attribute__((weak)) word get_auxiliary(word type) __asm__("getauxval");
__attribute__((weak)) int glibc_at_fork(fork_handler *, fork_handler *, fork_handler *,
                                        void *) __asm__("__register_atfork");
__attribute__((weak)) int musl_at_fork(fork_handler *, fork_handler *,
                                       fork_handler *) __asm__("pthread_atfork");

__thread struct countdown countdown;

static word rate;
static uint64_t seed;

/* Takes what --heap-rate does. Gives the default for anything else. */
static word parse_rate(const char *text)
{
    word value = 0;

    for (; *text >= '0' && *text <= '9' && value <= HEAP_HOOK_MAX_RATE; text++)
        value = value * 10 + (word)(*text - '0');

    int unit = *text | ' ', shift = unit == 'k' ? 10 : unit == 'm' ? 20 : unit == 'g' ? 30 : 0;

    text += shift != 0;
    text += shift && text[0] == 'i' && text[1] == 'B';
    if (text[*text == 'B'] || !value || value > HEAP_HOOK_MAX_RATE >> shift)
        return HEAP_HOOK_DEFAULT_RATE;
    return value << shift;
}

static char **environment(void)
{
    return &environ ? environ : 0;
}

static word read_rate(void)
{
    for (char **variable = environment(); variable && *variable; variable++) {
        const char *wanted = HEAP_RATE_VARIABLE "=", *text = *variable;

        while (*wanted && *wanted == *text)
            wanted++, text++;
        if (!*wanted)
            return parse_rate(text);
    }
    return HEAP_HOOK_DEFAULT_RATE;
}

static void settle(void)
{
    const uint8_t *random = get_auxiliary ? (const uint8_t *)get_auxiliary(AT_RANDOM) : 0;
    uint64_t mixed = (word)&mixed ^ odds_mix((word)&seed);

    /* The stack's canary comes from these bytes, so they are folded rather than copied. */
    for (int i = 0; random && i < 16; i++)
        mixed = odds_mix(mixed + random[i]);
    STORE(seed, mixed);
    STORE(rate, read_rate());
}

static uint64_t next_seed(void)
{
    return odds_mix(__atomic_add_fetch(&seed, RANDOM_STEP, __ATOMIC_RELAXED));
}

static void before_fork(void)
{
    next_seed();
}

/* Otherwise all children of a server would sample the same allocations. */
static void in_child(void)
{
    STORE(seed, next_seed());
    countdown.left = countdown.random = 0;
}

__attribute__((constructor)) static void start(void)
{
    if (!LOAD(rate))
        settle();
    if (glibc_at_fork)
        glibc_at_fork(before_fork, 0, in_child, 0);
    else if (musl_at_fork)
        musl_at_fork(before_fork, 0, in_child);
}

bool countdown_takes(word size)
{
    /* The dynamic linker can allocate before there is an environment. */
    if (!LOAD(rate) && environment())
        settle();

    word mean = LOAD(rate);

    if (mean <= 1)
        return mean;
    if (!countdown.left) {
        countdown.random = countdown.random ? countdown.random + RANDOM_STEP : next_seed();
        countdown.left = odds_distance(odds_mix(countdown.random), mean) + 1;
    }
    if (countdown_passes(size))
        return false;
    countdown.left = 0;
    return true;
}

word countdown_weigh(word size)
{
    return odds_weight(size, LOAD(rate), (uint32_t)odds_mix(~countdown.random));
}

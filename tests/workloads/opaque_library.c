/* A library for Java's JNI and for Node's addon API, whose function spins in code that cannot be
 * walked. The few declarations stand in for those two's headers. */
#include "opaque.h"
#include "workload.h"

#define TURNS 2000000

void opaque_spin(long turns);
__asm__(".pushsection .text; .type opaque_spin, @function; opaque_spin:" OPAQUE_CODE(
    "1: dec %rdi; jnz 1b") "; ret; .size opaque_spin, . - opaque_spin; .popsection");

void Java_Opaque_spin(void)
{
    opaque_spin(TURNS);
}

static void *spin_for_node(void)
{
    opaque_spin(TURNS);
    return NULL;
}

__attribute__((weak)) int napi_create_function(void *environment, const char *name, size_t len,
                                               void *(*callback)(void), void *data, void **out);

void *napi_register_module_v1(void *environment)
{
    void *function;

    CHECK(napi_create_function(environment, "spin", 4, spin_for_node, NULL, &function) == 0);
    return function;
}

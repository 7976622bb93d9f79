/* Another native side of shop.Cases.across, for arm64. It spins in code that cannot be walked. */
#include "opaque.h"

#ifdef __aarch64__
__asm__(".pushsection .text; .globl Java_shop_Cases_across;"
        ".type Java_shop_Cases_across, @function;"
        "Java_shop_Cases_across: mov x0, 5000;" OPAQUE_CODE(
            "1: subs x0, x0, 1; b.ne 1b") "; ret;"
                                          ".size Java_shop_Cases_across, . - "
                                          "Java_shop_Cases_across; .popsection");
#endif

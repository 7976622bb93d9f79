/* numbers SIZE MS: works in the assembly of GMP, or with -DBLAS in that of OpenBLAS. It goes round
 * once, and again until MS have passed. */
#include "workload.h"

#ifdef BLAS

enum {
    ROW_MAJOR = 101,
    NO_TRANSPOSE = 111
};

#define DECLARE_BLAS(letter, type)                                                                 \
    void cblas_##letter##gemm(int, int, int, int, int, int, type, const type *, int, const type *, \
                              int, type, type *, int);                                             \
    void cblas_##letter##gemv(int, int, int, int, type, const type *, int, const type *, int,      \
                              type, type *, int);                                                  \
    static void multiply_##letter(int n)                                                           \
    {                                                                                              \
        size_t cells = (size_t)n * (size_t)n;                                                      \
        __typeof__(type) *a = calloc(2 * cells, sizeof(type));                                     \
                                                                                                   \
        CHECK(a);                                                                                  \
        cblas_##letter##gemm(ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, n, n, n, 1, a, n, a, n, 2,     \
                             a + cells, n);                                                        \
        cblas_##letter##gemv(ROW_MAJOR, NO_TRANSPOSE, n, n, 1, a, n, a, 1, 2, a + cells, 1);       \
        free(a);                                                                                   \
    }

DECLARE_BLAS(s, float)
DECLARE_BLAS(d, double)

FRAME void calculate(int size)
{
    multiply_s(size);
    multiply_d(size);
}

#else

#include <gmp.h>

FRAME void calculate(int size)
{
    mpz_t a, b, c;

    mpz_inits(a, b, c, NULL);
    mpz_fac_ui(a, (unsigned long)size);
    mpz_fib_ui(b, 4UL * (unsigned long)size);
    mpz_gcd(c, a, b);
    mpz_mul(c, a, b);
    mpz_sqrt(c, c);
    mpz_tdiv_qr(a, c, a, b);
    mpz_powm_ui(c, c, 65537, b);
    free(mpz_get_str(NULL, 10, c));
    mpz_clears(a, b, c, NULL);
}

#endif

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    calculate((int)number(argv[1]));
    FOR_CPU_MS(number(argv[2]))
        calculate((int)number(argv[1]));
    return 0;
}

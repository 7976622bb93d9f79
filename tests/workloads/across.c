/* The native side of shop.Cases.across, which calls back into Java. */
#include <stdint.h>

/* Places in the JNI function table, which the specification fixes. */
#define GET_STATIC_METHOD_ID 113
#define CALL_STATIC_LONG_METHOD 135

typedef void (*const *jni_table)(void);
typedef void *method_finder(jni_table *, void *, const char *, const char *);
typedef int64_t method_caller(jni_table *, void *, void *, ...);

int64_t Java_shop_Cases_across(jni_table *env, void *class, int64_t x);

int64_t Java_shop_Cases_across(jni_table *env, void *class, int64_t x)
{
    void *back = ((method_finder *)(*env)[GET_STATIC_METHOD_ID])(env, class, "back", "(J)J");

    return ((method_caller *)(*env)[CALL_STATIC_LONG_METHOD])(env, class, back, x) + 1;
}

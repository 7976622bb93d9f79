/* The compiler may call these, and the library must load where no other defines them. They are not
 * exported. */
#include <stddef.h>

void *memset(void *to, int byte, size_t len);
void *memcpy(void *to, const void *from, size_t len);

void *memset(void *to, int byte, size_t len)
{
    while (len--)
        ((volatile char *)to)[len] = (char)byte;
    return to;
}

void *memcpy(void *to, const void *from, size_t len)
{
    while (len--)
        ((volatile char *)to)[len] = ((const char *)from)[len];
    return to;
}

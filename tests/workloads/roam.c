/* roam MS FILE OFFSET STRIDE COUNT: maps FILE, which has COUNT functions, STRIDE bytes apart from
 * OFFSET on. Each calls its argument. Spends MS in visit(), called through one after another. */
#include <fcntl.h>
#include <sys/mman.h>

#include "workload.h"

FRAME void visit(void)
{
    spin(50000);
}

int main(int argc, char **argv)
{
    CHECK(argc == 6);
    long offset = number(argv[3]), stride = number(argv[4]), count = number(argv[5]);
    int file = open(argv[2], O_RDONLY);
    char *code = mmap(NULL, stride * count, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, offset);

    CHECK(code != MAP_FAILED);
    FOR_CPU_MS(number(argv[1])) {
        for (int i = 0; i < 16; i++)
            ((void (*)(void (*)(void)))(code + random() % count * stride))(visit);
    }
    return 0;
}

/* mapper COUNT: maps a page of its own file so many times, as code, and keeps running between. */
#include <fcntl.h>
#include <sys/mman.h>

#include "workload.h"

int main(int argc, char **argv)
{
    int fd = open("/proc/self/exe", O_RDONLY);

    CHECK(argc == 2 && fd >= 0);
    burn(50);
    for (long i = number(argv[1]); i > 0; i--) {
        CHECK(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0) != MAP_FAILED);
        spin(20000);
    }
    burn(50);
    return 0;
}

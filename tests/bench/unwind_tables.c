/* Builds every chunk's table of a file as the worker does, and prints the totals as JSON. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/cursor.h"
#include "symbolize/table_job.h"

int main(int argc, char **argv)
{
    int fd = argc == 2 ? open(argv[1], O_RDONLY) : -1;
    size_t chunks = 0, rows = 0, bytes = 0;
    uint64_t total_ns = 0, slowest_ns = 0;
    struct stat status;

    if (fd < 0 || fstat(fd, &status)) {
        fprintf(stderr, "usage: %s ELF-FILE\n", argv[0]);
        return EXIT_FAILURE;
    }
    for (uint32_t chunk = 0; chunk <= status.st_size >> CHUNK_SHIFT; chunk++) {
        AUTO_BYTES struct bytes reply = {0};
        uint64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
        AUTO_ERROR struct error *failure =
            table_job(&fd, (struct span){(const uint8_t *)&chunk, sizeof(chunk)}, &reply);
        uint64_t spent_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
        struct cursor sized = cursor_over(bytes_span(&reply));
        uint32_t size = cursor_u32(&sized);
        AUTO_FREE struct unwind_table *table = unwind_table_decode(cursor_span(&sized, size));

        if (failure || !table)
            return EXIT_FAILURE;
        if (table->row_count == 1 && table->rules[0].kind == RULE_UNKNOWN)
            continue;
        chunks++;
        rows += table->row_count;
        bytes += size;
        total_ns += spent_ns;
        slowest_ns = MAX(slowest_ns, spent_ns);
    }
    printf(
        "{\"chunks\": %zu, \"rows\": %zu, \"bytes\": %zu, \"total_ms\": %f, \"slowest_ms\": %f}\n",
        chunks, rows, bytes, (double)total_ns / NS_PER_MS, (double)slowest_ns / NS_PER_MS);
    return EXIT_SUCCESS;
}

#include "runtime/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/text.h"

#define PAGE_BYTES 4096
#define STRING_STEP_BYTES 256
#define TEXT_MAX_BYTES 4096
#define REPLACEMENT_CHARACTER 0xfffd

bool target_read(struct target_memory *memory, uint64_t address, void *out, size_t len)
{
    if (!len)
        return true;
    if (!memory->reads_left || len > memory->bytes_left || address + len < address)
        return false;
    memory->reads_left--;
    memory->bytes_left -= len;
    if (memory->read)
        return memory->read(memory->context, address, out, len);

    struct iovec ours = {out, len};
    struct iovec theirs = {(void *)(uintptr_t)address, len}; // NOLINT(performance-no-int-to-ptr)

    return process_vm_readv((pid_t)memory->pid, &ours, 1, &theirs, 1, 0) == (ssize_t)len;
}

uint64_t target_u64(struct target_memory *memory, uint64_t address)
{
    uint64_t value;

    return target_read(memory, address, &value, sizeof(value)) ? value : 0;
}

uint32_t target_u32(struct target_memory *memory, uint64_t address)
{
    uint32_t value;

    return target_read(memory, address, &value, sizeof(value)) ? value : 0;
}

bool target_string(struct target_memory *memory, uint64_t address, char *out, size_t size)
{
    if (!size)
        return false;
    for (size_t done = 0, len; done < size - 1; done += len) {
        /* The page after the string's may not be there. */
        len = MIN(size - 1 - done, PAGE_BYTES - (address + done) % PAGE_BYTES);
        len = MIN(len, STRING_STEP_BYTES);
        if (!target_read(memory, address + done, out + done, len)) {
            *out = '\0';
            return false;
        }
        if (memchr(out + done, '\0', len))
            return true;
    }
    out[size - 1] = '\0';
    return true;
}

static uint32_t unit_at(const uint8_t *units, size_t width, size_t index)
{
    uint32_t unit = 0;

    memcpy(&unit, units + index * width, width);
    return unit;
}

bool target_text(struct target_memory *memory, uint64_t address, size_t count, size_t width,
                 char *out, size_t size)
{
    uint8_t units[TEXT_MAX_BYTES];
    size_t used = 0;

    if (!size)
        return false;
    *out = '\0';
    if (width != 1 && width != 2 && width != 4)
        return false;
    count = MIN(count, MIN(size, sizeof(units) / width));
    if (!target_read(memory, address, units, count * width))
        return false;
    for (size_t i = 0; i < count; i++) {
        uint32_t point = unit_at(units, width, i);
        uint32_t next = width == 2 && i + 1 < count ? unit_at(units, width, i + 1) : 0;
        uint8_t encoded[4];

        i += text_join_surrogates(&point, next);
        if (!point || point > 0x10ffff || point >> 11 == 0xd800 >> 11)
            point = REPLACEMENT_CHARACTER;

        size_t len = text_encode_utf8(point, encoded);

        if (used + len >= size)
            break;
        memcpy(out + used, encoded, len);
        used += len;
    }
    out[used] = '\0';
    return true;
}

int target_witness_open(uint32_t pid)
{
    char path[sizeof("/proc/4294967295/mem")];

    snprintf(path, sizeof(path), "/proc/%u/mem", pid);
    return open(path, O_RDONLY | O_CLOEXEC);
}

/* Address 0 gives an error while the memory lives, and the end of the file afterwards. */
bool target_witness_holds(int witness)
{
    uint8_t byte;
    ssize_t got = pread(witness, &byte, sizeof(byte), 0);

    return got > 0 || (got < 0 && errno == EIO);
}

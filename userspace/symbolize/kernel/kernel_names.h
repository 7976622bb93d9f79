/* The parent's side of naming kernel addresses: a cache of whole symbols, so that a new address in
 * a known function costs no reading of kallsyms. Symbols of loaded code are checked against what is
 * loaded now before they are used. A zeroed one is empty. */
#pragma once

#include "base/u64_list.h"
#include "elf/elf_file.h"
#include "profile/profile.h"
#include "symbolize/kernel/kernel_extents.h"

#define KERNEL_HIDDEN_FRAME_NAME "[kernel]"

struct kernel_range {
    uint64_t start;
    uint64_t end;
    uint64_t load_id; /* 0 for the kernel proper */
    uint8_t *frames;
    size_t frames_len;
};

struct kernel_names {
    VEC(struct kernel_range) ranges; /* sorted */
    uint64_t text_start;             /* 0 until it is known */
    bool hidden;                     /* by kptr_restrict, at the last reading */
    char build_id[ELF_BUILD_ID_TEXT_BYTES];
};

void kernel_names_free(struct kernel_names *names);

/* Writes the input of kallsyms_job for those of the sorted `addresses` that the cache lacks.
 * Returns false where it lacks none. */
bool kernel_names_prepare(struct kernel_names *names, const char *modules_path,
                          const struct u64_list *addresses, struct bytes *input);

/* Takes in the job's reply. Returns false where it is malformed. */
bool kernel_names_absorb(struct kernel_names *names, struct span reply);

/* Names `locations` from the cache, and fills in their mappings. Where the kernel hides its
 * addresses, the profile does not keep them either. */
void kernel_names_apply(struct kernel_names *names, struct profile *profile,
                        const uint32_t *locations, size_t count);

#include "symbolize/elf_names.h"

#include "elf/symbol_search.h"
#include "symbolize/named_frames.h"
#include "symbolize/wire.h"
#include "unwind/cfi_file.h"

#define ENOUGH_REPLY_BYTES (ELF_NAMES_MAX_REPLY_BYTES / 4)

static void put_answers(const struct elf_file *file, struct span input,
                        const struct u64_list *addresses, const uint64_t *function_starts,
                        const struct symbol_match *matches, struct bytes *reply)
{
    struct cursor offsets = cursor_over(input);
    struct symbol_match previous = {0};
    char name[ELF_NAME_MAX_BYTES];

    while (cursor_left(&offsets) && reply->len < ENOUGH_REPLY_BYTES) {
        bool is_first = offsets.position == 0;
        uint64_t address = cursor_u64(&offsets);
        struct symbol_match match = {0};

        if (elf_file_offset_to_address(file, address, &address)) {
            size_t i = u64_list_lower_bound(addresses, address);

            match = matches[i];
            if (function_starts[i])
                address = function_starts[i];
        }

        bool repeats = !is_first && match.name_offset == previous.name_offset &&
                       match.is_plt_stub == previous.is_plt_stub;

        wire_put_u64(reply, address);
        VEC_PUSH(reply, repeats);
        if (!repeats) {
            symbol_match_name(file, match, name);
            named_frames_put_symbol(reply, name, match.is_plt_stub ? "@plt" : "");
        }
        previous = match;
    }
}

struct error *elf_names_job(const int *fds, struct span input, struct bytes *reply)
{
    AUTO_ELF_FILE struct elf_file file = {0};
    AUTO_CFI_FILE struct cfi_file cfi = {0};
    AUTO_VEC struct u64_list addresses = {0};
    char build_id[ELF_BUILD_ID_TEXT_BYTES];

    TRY(elf_file_open(fds[0], &file));
    for (struct cursor offsets = cursor_over(input); cursor_left(&offsets);) {
        uint64_t address;

        if (elf_file_offset_to_address(&file, cursor_u64(&offsets), &address))
            VEC_PUSH(&addresses, address);
    }
    u64_list_sort_unique(&addresses);

    AUTO_FREE struct symbol_match *matches = xcalloc(addresses.len, sizeof(*matches));
    AUTO_FREE uint64_t *function_starts = xcalloc(addresses.len, sizeof(*function_starts));

    cfi_file_open(&file, &cfi);
    cfi_file_function_starts(&cfi, &addresses, function_starts);

    AUTO_ERROR struct error *damage = symbol_search(&file, &addresses, function_starts, matches);

    elf_file_build_id(&file, build_id);
    wire_put_string(reply, build_id);
    wire_put_string(reply, damage ? damage->message : "");
    put_answers(&file, input, &addresses, function_starts, matches, reply);
    return NULL;
}

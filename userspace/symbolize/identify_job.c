#include "symbolize/identify_job.h"

#include <stdlib.h>

#include "elf/elf_file.h"
#include "worker/wire.h"

#define NOTE_ALIGNMENT 4

struct segments {
    Elf64_Phdr *items;
    size_t len;
    size_t capacity;
};

static bool lacks_code(const struct elf_file *file)
{
    VEC_FOR_EACH(section, &file->sections) {
        if (section->sh_flags & SHF_EXECINSTR && section->sh_type == SHT_NOBITS)
            return true;
    }
    return false;
}

/* eu-strip keeps the offsets. objcopy does not, but linkers put each segment at the first offset
 * after the one before that agrees with its address, modulo its alignment. */
static void restore_segments(const struct elf_file *file, struct segments *out)
{
    bool lost_offsets = false;
    uint64_t end = 0;

    VEC_FOR_EACH(segment, &file->segments) {
        if (segment->p_type != PT_LOAD)
            continue;
        lost_offsets |= segment->p_flags & PF_X && segment->p_filesz < segment->p_memsz;
        VEC_PUSH(out, *segment);
    }
    VEC_FOR_EACH(segment, out) {
        if (!lost_offsets)
            break;
        segment->p_offset =
            end + (segment->p_align ? (segment->p_vaddr - end) % segment->p_align : 0);
        segment->p_filesz = segment->p_memsz;
        end = segment->p_offset + segment->p_filesz;
    }
}

static void put_build_id_note(const char *build_id, struct bytes *out)
{
    Elf64_Nhdr header = {sizeof(ELF_NOTE_GNU), (Elf64_Word)strlen(build_id) / 2, NT_GNU_BUILD_ID};

    VEC_APPEND(out, &header, sizeof(header));
    wire_put_string(out, ELF_NOTE_GNU);
    for (size_t i = 0; i < header.n_descsz; i++) {
        const char digits[] = {build_id[2 * i], build_id[2 * i + 1], '\0'};

        VEC_PUSH(out, (uint8_t)strtoul(digits, NULL, 16));
    }
    while (out->len % NOTE_ALIGNMENT)
        VEC_PUSH(out, 0);
}

static void put_stand_in(const struct elf_file *file, const char *build_id, struct bytes *out)
{
    AUTO_VEC struct segments segments = {0};
    AUTO_BYTES struct bytes note = {0};

    restore_segments(file, &segments);
    put_build_id_note(build_id, &note);
    VEC_PUSH(&segments,
             (Elf64_Phdr){.p_type = PT_NOTE,
                          .p_offset = sizeof(Elf64_Ehdr) + (segments.len + 1) * sizeof(Elf64_Phdr),
                          .p_filesz = note.len,
                          .p_align = NOTE_ALIGNMENT});

    Elf64_Ehdr header = {
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
        .e_type = ET_DYN,
        .e_machine = file->machine,
        .e_version = EV_CURRENT,
        .e_phoff = sizeof(header),
        .e_ehsize = sizeof(header),
        .e_phentsize = sizeof(Elf64_Phdr),
        .e_phnum = (Elf64_Half)segments.len,
    };

    VEC_APPEND(out, &header, sizeof(header));
    VEC_APPEND(out, segments.items, segments.len * sizeof(Elf64_Phdr));
    VEC_APPEND(out, note.items, note.len);
}

struct error *identify_job(const int *fds, struct span input, struct bytes *reply)
{
    AUTO_ELF_FILE struct elf_file file = {0};
    char build_id[ELF_BUILD_ID_TEXT_BYTES];

    (void)input;
    TRY(elf_file_open(fds[0], &file));
    elf_file_build_id(&file, build_id);
    wire_put_string(reply, build_id);
    if (lacks_code(&file))
        put_stand_in(&file, build_id, reply);
    return NULL;
}

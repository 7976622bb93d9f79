#include "symbolize/code/disassembler.h"

#include <capstone/capstone.h>
#include <elf.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/library.h"
#include "base/text.h"

/* `bytes` in cs_insn grew from one version to the next, and moved the texts that follow it. */
static const struct {
    const char *soname;
    size_t mnemonic_at;
} versions[] = {
    {"libcapstone.so.5", offsetof(cs_insn, bytes) + 24},
    {"libcapstone.so.4", offsetof(cs_insn, bytes) + 16},
};

struct disassembler {
    __typeof__(cs_open) *open;
    __typeof__(cs_close) *close;
    __typeof__(cs_disasm) *disasm;
    __typeof__(cs_free) *free;
    size_t mnemonic_at;
    csh handle;
    bool is_arm64;
};

static struct error *load(struct disassembler *self)
{
    const struct library_function functions[] = {{"cs_open", (void *)&self->open},
                                                 {"cs_close", (void *)&self->close},
                                                 {"cs_disasm", (void *)&self->disasm},
                                                 {"cs_free", (void *)&self->free}};
    struct error *error = NULL;

    for (size_t i = 0; i < ARRAY_LEN(versions); i++) {
        error_free(error);
        error = library_load(versions[i].soname, "Capstone (libcapstone4 or libcapstone5)",
                             functions, ARRAY_LEN(functions));
        self->mnemonic_at = versions[i].mnemonic_at;
        if (!error)
            break;
    }
    return error;
}

struct error *disassembler_open(uint32_t machine, struct disassembler **out)
{
    struct disassembler *self = *out = xcalloc(1, sizeof(*self));

    if (machine != EM_X86_64 && machine != EM_AARCH64)
        return error_new("the code is neither x86-64 nor arm64");
    TRY(load(self));
    self->is_arm64 = machine == EM_AARCH64;
    if (self->open(self->is_arm64 ? CS_ARCH_ARM64 : CS_ARCH_X86,
                   self->is_arm64 ? CS_MODE_ARM : CS_MODE_64, &self->handle))
        return error_new("this Capstone was built without %s", self->is_arm64 ? "arm64" : "x86");
    return NULL;
}

void disassembler_release(struct disassembler **disassembler)
{
    if (*disassembler && (*disassembler)->handle)
        (*disassembler)->close(&(*disassembler)->handle);
    free(TAKE(*disassembler));
}

static const char *last_word(const char *text)
{
    const char *space = strrchr(text, ' ');

    return space ? space + 1 : text;
}

/* From the text, since the layout of Capstone's details differs much more between versions. */
static uint64_t find_target(bool is_arm64, const char *mnemonic, const char *operands)
{
    const char *verb = last_word(mnemonic); /* after a prefix such as bnd */
    const char *number = is_arm64 ? last_word(operands) : operands;
    bool branches = is_arm64
                        ? !strcmp(verb, "b") || !strcmp(verb, "bl") ||
                              text_starts_with(verb, "b.") || text_starts_with(verb, "cb") ||
                              text_starts_with(verb, "tbz") || text_starts_with(verb, "tbnz")
                        : verb[0] == 'j' || !strcmp(verb, "call") || text_starts_with(verb, "loop");
    char *end;
    uint64_t target = strtoull(number + (number[0] == '#'), &end, 0);

    return branches && !*end ? target : 0;
}

bool disassembler_decode(struct disassembler *self, struct span code, uint64_t address,
                         struct instruction *out)
{
    cs_insn *decoded;

    if (!self->disasm(self->handle, code.data, code.len, address, 1, &decoded))
        return false;

    const char *mnemonic = (const char *)decoded + self->mnemonic_at;
    const char *operands = mnemonic + CS_MNEMONIC_SIZE;

    out->len = decoded->size;
    out->target = find_target(self->is_arm64, mnemonic, operands);
    snprintf(out->text, sizeof(out->text), "%-*.31s%s%.159s", operands[0] ? 7 : 0, mnemonic,
             operands[0] ? " " : "", operands);
    self->free(decoded, 1);
    return true;
}

/* A type object states its name, the size of its instances, and the offset of each member that
 * Python code can read. That covers all that goes into a name. Thread states have no type object,
 * so `attach` checks them by their links. Of a frame from 3.11 only the size is stated, but one
 * that is misread leads to no code object, or to no call of the loop. */
#include "runtime/python/types.h"

#include <string.h>

#include "runtime/python/build.h"

#define MAX_MEMBERS 64
#define NAME_BYTES 24

/* PyMemberDef, which is part of the stable ABI. */
struct member {
    uint64_t name;
    uint32_t type;
    uint64_t offset;
    uint32_t flags;
    uint64_t doc;
};

struct expected_member {
    const char *name; /* or NULL, where this version lacks it */
    uint16_t offset;
};

struct expected_type {
    const char *name;
    uint64_t address;
    uint64_t bytes; /* or 0, where nothing depends on it */
    struct expected_member members[7];
};

static bool has_text(struct target_memory *memory, uint64_t address, const char *wanted)
{
    char text[NAME_BYTES];

    return target_string(memory, address, text, sizeof(text)) && !strcmp(text, wanted);
}

static bool has_member(struct target_memory *memory, uint64_t table,
                       const struct expected_member *wanted)
{
    struct member member;

    for (size_t i = 0; i < MAX_MEMBERS; i++) {
        if (!target_read(memory, table + i * sizeof(member), &member, sizeof(member)) ||
            !member.name)
            break;
        if (member.offset == wanted->offset && has_text(memory, member.name, wanted->name))
            return true;
    }
    return false;
}

static struct error *check_type(const struct runtime_target *target,
                                const struct expected_type *type)
{
    const struct python_offsets *at = &python_build_of(target)->release.offsets;
    struct target_memory *memory = target->memory;
    uint64_t address = target->load_bias + type->address;

    if (!type->address ||
        !has_text(memory, target_u64(memory, address + at->type_name), type->name))
        return error_new("its type `%s` was not found", type->name);
    if (type->bytes && target_u64(memory, address + at->type_bytes) != type->bytes)
        return error_new("its `%s` objects differ in size from those of its version", type->name);

    uint64_t table = target_u64(memory, address + at->type_members);

    for (size_t i = 0; i < ARRAY_LEN(type->members); i++) {
        const struct expected_member *member = &type->members[i];

        if (member->name && !has_member(memory, table, member))
            return error_new("its `%s` is not where its version has it", member->name);
    }
    return NULL;
}

struct error *python_check_types(const struct runtime_target *target)
{
    const struct python_build *build = python_build_of(target);
    const struct python_offsets *at = &build->release.offsets;
    const struct python_scope_offsets *scopes = &build->release.scopes;
    unsigned minor = build->release.minor;
    const struct expected_type types[] = {
        /* The instructions follow the rest, so they start at the size. */
        {"code",
         build->types.code,
         at->code_instructions,
         {{minor < 11 ? "co_name" : "co_qualname", at->code_name},
          {"co_filename", at->code_file},
          {"co_firstlineno", at->code_first_line},
          {minor < 10 ? "co_lnotab" : "co_linetable", at->code_lines},
          {minor < 11 ? "co_flags" : NULL, scopes->code_flags},
          {minor < 11 ? "co_code" : NULL, scopes->code_bytecode},
          {minor < 11 ? "co_consts" : NULL, scopes->code_constants}}},
        {"frame",
         build->types.frame,
         build->release.frame_object_bytes,
         {{minor < 11 ? "f_back" : NULL, at->frame_previous},
          {minor < 11 ? "f_code" : NULL, at->frame_code},
          {minor < 11 ? "f_globals" : NULL, at->frame_globals},
          {minor < 10 ? "f_lasti" : NULL, at->frame_instruction}}},
        /* The size has room for a pointer to the text, and for the closing NUL. */
        {"str", build->types.string, at->string_wide_data + sizeof(uint64_t), {{0}}},
        {"bytes", build->types.bytes, at->bytes_data + 1U, {{0}}},
    };

    for (size_t i = 0; i < ARRAY_LEN(types); i++)
        TRY(check_type(target, &types[i]));
    return NULL;
}

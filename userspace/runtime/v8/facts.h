/* How one build of V8 lays out its objects. Offsets are from an object's start, not its tag. */
#pragma once

#include "runtime/runtime.h"

#define V8_MAX_BYTECODES 256
#define V8_OPERAND_SCALES 3

/* Each member, with the v8dbg_ symbols that may give it. A name that ends in "__" stands for any
 * spelling of the field's type. facts.c has the values that they may have. */
#define V8_FACTS(X)                                                                                \
    X(map_type, "class_Map__instance_type__")                                                      \
    X(array_length, "class_FixedArrayBase__length__")                                              \
    X(array_data, "class_FixedArray__data__")                                                      \
    X(string_length, "class_String__length__")                                                     \
    X(string_chars, "class_SeqOneByteString__chars__")                                             \
    X(cons_first, "class_ConsString__first__")                                                     \
    X(cons_second, "class_ConsString__second__")                                                   \
    X(sliced_parent, "class_SlicedString__parent__")                                               \
    X(sliced_offset, "class_SlicedString__offset__")                                               \
    X(thin_actual, "class_ThinString__actual__")                                                   \
    X(external_resource, "class_ExternalString__resource__")                                       \
    X(function_shared, "class_JSFunction__shared__")                                               \
    X(function_context, "class_JSFunction__context__")                                             \
    X(shared_data, "class_SharedFunctionInfo__function_data__")                                    \
    X(shared_scope, "class_SharedFunctionInfo__name_or_scope_info__")                              \
    X(shared_script, "class_SharedFunctionInfo__script__",                                         \
      "class_SharedFunctionInfo__script_or_debug_info__")                                          \
    X(shared_flags, "class_SharedFunctionInfo__flags__")                                           \
    X(scope_local_count_index, "scopeinfo_idx_ncontextlocals")                                     \
    X(scope_locals_index, "scopeinfo_idx_first_vars")                                              \
    X(script_source, "class_Script__source__")                                                     \
    X(script_name, "class_Script__name__")                                                         \
    X(script_line_ends, "class_Script__line_ends__")                                               \
    X(bytecode_data, "class_BytecodeArray__data__")                                                \
    X(bytecode_positions, "")                                                                      \
    X(stream_header, "class_InstructionStream__instruction_start__",                               \
      "class_Code__instruction_start__uintptr_t")                                                  \
    X(code_data, "class_Code__deoptimization_data__")                                              \
    X(code_positions, "class_Code__source_position_table__")                                       \
    X(code_flags, "class_Code__flags__")                                                           \
    X(code_size, "class_Code__instruction_size__")                                                 \
    X(code_kind_mask, "CodeKindFieldMask")                                                         \
    X(baseline_kind, "CodeKindBaseline")                                                           \
    X(deopt_literals_index, "DeoptimizationDataLiteralArrayIndex")                                 \
    X(deopt_inlinings_index, "DeoptimizationDataInliningPositionsIndex")                           \
    X(deopt_shared_index, "DeoptimizationDataSharedFunctionInfoIndex",                             \
      "DeoptimizationDataWrappedSharedFunctionInfoIndex")                                          \
    X(first_nonstring_type, "FirstNonstringType")                                                  \
    X(shared_type, "type_SharedFunctionInfo__")                                                    \
    X(scope_type, "type_ScopeInfo__")                                                              \
    X(script_type, "type_Script__")                                                                \
    X(bytecode_type, "type_BytecodeArray__")                                                       \
    X(interpreter_data_type, "type_InterpreterData__")                                             \
    X(code_type, "type_Code__")                                                                    \
    X(stream_type, "type_InstructionStream__")                                                     \
    X(bytes_type, "type_ByteArray__")                                                              \
    X(trusted_bytes_type, "type_TrustedByteArray__")                                               \
    X(shared_wrapper_type, "type_SharedFunctionInfoWrapper__")                                     \
    X(debug_info_type, "type_DebugInfo__")

struct v8_facts {
#define X(member, ...) uint16_t member;
    V8_FACTS(X)
#undef X
    uint16_t position_flag_bits; /* below the code offset in a table of source positions */
    uint8_t functions_have_ids;

    /* For exits.h: the mode of relocation that holds an exit's place in its script, or 0 where
     * Maglev's code has a table of positions; and where a table of safepoints has its length. */
    uint8_t exit_position_mode;
    uint8_t safepoint_count;

    /* Where a page points to its record, or 0 if it starts with that; and the record to its heap.
     */
    uint8_t page_record;
    uint8_t record_heap;

    /* All zero where the file does not tell them. */
    uint8_t bytecode_sizes[V8_OPERAND_SCALES][V8_MAX_BYTECODES];
    uint8_t jump_loop; /* the opcode of JumpLoop, in versions that run Maglev */
    uint32_t isolate_builtins;
    uint32_t isolate_collections;
    uint32_t isolate_heap;
    uint32_t isolate_exit_fp;

    uint64_t text_start;
    uint64_t text_bytes;
};
_Static_assert(sizeof(struct v8_facts) <= sizeof(((struct runtime_file *)0)->facts), "they fit");

/* After a SharedFunctionInfo's flags comes its number in its script. */
static inline uint32_t v8_shared_number(const struct v8_facts *facts)
{
    return facts->shared_flags + sizeof(uint32_t);
}

/* The word for v8_identity: the one after the flags and the number, or else theirs. */
static inline uint32_t v8_shared_identity(const struct v8_facts *facts)
{
    return facts->shared_flags + (facts->functions_have_ids ? sizeof(uint64_t) : 0);
}

/* A Script's ID follows the ends of its lines. */
static inline uint32_t v8_script_id(const struct v8_facts *facts)
{
    return facts->script_line_ends + sizeof(uint64_t);
}

struct error *v8_inspect(const struct elf_file *file, struct runtime_file *out);

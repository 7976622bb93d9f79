/* The tables in which HotSpot describes its own structures, for debuggers. Parts of them are filled
 * in when the library is loaded, so they are read from the process and not from the file. */
#pragma once

#include "arch/arch.h"
#include "runtime/runtime.h"

#define VM_ABSENT UINT64_MAX
#define VM_MAX_STUBS 384
#define VM_NAME_BYTES 64

/* A field's offset or a static field's address. Where the owner or the name has changed between
 * versions, the others follow after '|'. */
#define VM_FIELDS(X)                                                                               \
    X(RELEASE, "Abstract_VM_Version", "_s_vm_release")                                             \
    X(MAJOR_VERSION, "Abstract_VM_Version", "_vm_major_version")                                   \
    X(INTERPRETER, "AbstractInterpreter", "_code")                                                 \
    X(QUEUE_BUFFER, "StubQueue", "_stub_buffer")                                                   \
    X(QUEUE_LIMIT, "StubQueue", "_buffer_limit")                                                   \
    X(QUEUE_END, "StubQueue", "_queue_end")                                                        \
    X(CODELET_SIZE, "InterpreterCodelet", "_size")                                                 \
    X(CODELET_DESCRIPTION, "InterpreterCodelet", "_description")                                   \
    X(CODELET_BYTECODE, "InterpreterCodelet", "_bytecode")                                         \
    X(CALL_STUB_RETURN, "StubRoutines", "_call_stub_return_address")                               \
    X(COUNTERS_START, "PerfMemory", "_start")                                                      \
    X(COUNTERS_TOP, "PerfMemory", "_top")                                                          \
    X(COUNTERS_FIRST, "PerfDataPrologue", "entry_offset")                                          \
    X(COUNTERS_ARE_READY, "PerfDataPrologue", "accessible")                                        \
    X(COUNTER_LENGTH, "PerfDataEntry", "entry_length")                                             \
    X(COUNTER_NAME, "PerfDataEntry", "name_offset")                                                \
    X(COUNTER_DATA, "PerfDataEntry", "data_offset")                                                \
    X(HEAPS, "CodeCache", "_heaps")                                                                \
    X(CODE_LOW, "CodeCache", "_low_bound")                                                         \
    X(CODE_HIGH, "CodeCache", "_high_bound")                                                       \
    X(ARRAY_LENGTH, "GrowableArrayBase|GenericGrowableArray", "_len")                              \
    X(ARRAY_DATA, "GrowableArray<int>", "_data")                                                   \
    X(HEAP_MEMORY, "CodeHeap", "_memory")                                                          \
    X(HEAP_SEGMENT_MAP, "CodeHeap", "_segmap")                                                     \
    X(HEAP_SEGMENT_SHIFT, "CodeHeap", "_log2_segment_size")                                        \
    X(SPACE_LOW, "VirtualSpace", "_low_boundary")                                                  \
    X(SPACE_HIGH, "VirtualSpace", "_high_boundary")                                                \
    X(BLOCK_IS_USED, "HeapBlock::Header", "_used")                                                 \
    X(BLOB_NAME, "CodeBlob", "_name")                                                              \
    X(BLOB_SIZE, "CodeBlob", "_size")                                                              \
    X(BLOB_HEADER_SIZE, "CodeBlob", "_header_size")                                                \
    X(BLOB_FRAME_COMPLETE, "CodeBlob", "_frame_complete_offset")                                   \
    X(BLOB_FRAME_WORDS, "CodeBlob", "_frame_size")                                                 \
    X(NMETHOD_METHOD, "nmethod|CompiledMethod", "_method")                                         \
    X(NMETHOD_ENTRY_BCI, "nmethod", "_entry_bci")                                                  \
    X(NMETHOD_OSR_ENTRY, "nmethod", "_osr_entry_point")                                            \
    X(NMETHOD_STUBS, "nmethod", "_stub_offset")                                                    \
    X(NMETHOD_ORIGINAL_PC, "nmethod", "_orig_pc_offset")                                           \
    X(NMETHOD_COMPILE_ID, "nmethod", "_compile_id")                                                \
    X(NMETHOD_PCS, "nmethod", "_scopes_pcs_offset")                                                \
    X(PC_OFFSET, "PcDesc", "_pc_offset")                                                           \
    X(PC_SCOPE, "PcDesc", "_scope_decode_offset")                                                  \
    X(METHOD_CONST, "Method", "_constMethod")                                                      \
    X(CONST_POOL, "ConstMethod", "_constants")                                                     \
    X(CONST_WORDS, "ConstMethod", "_constMethod_size")                                             \
    X(CONST_FLAGS, "ConstMethod", "_flags|_flags._flags")                                          \
    X(CONST_CODE_SIZE, "ConstMethod", "_code_size")                                                \
    X(CONST_NAME, "ConstMethod", "_name_index")                                                    \
    X(CONST_SIGNATURE, "ConstMethod", "_signature_index")                                          \
    X(POOL_HOLDER, "ConstantPool", "_pool_holder")                                                 \
    X(POOL_LENGTH, "ConstantPool", "_length")                                                      \
    X(CLASS_NAME, "Klass", "_name")                                                                \
    X(CLASS_POOL, "InstanceKlass", "_constants")                                                   \
    X(SYMBOL_LENGTH, "Symbol", "_length")                                                          \
    X(SYMBOL_BODY, "Symbol", "_body")

/* Where an nmethod holds all its data, as in 11 to 21. */
#define VM_INLINE_FIELDS(X)                                                                        \
    X(BLOB_CODE_BEGIN, "CodeBlob", "_code_begin")                                                  \
    X(NMETHOD_VERIFIED_ENTRY, "nmethod", "_verified_entry_point")                                  \
    X(NMETHOD_SCOPES_BEGIN, "CompiledMethod", "_scopes_data_begin")                                \
    X(NMETHOD_METADATA, "nmethod", "_metadata_offset")                                             \
    X(NMETHOD_DEPENDENCIES, "nmethod", "_dependencies_offset")

/* Where that data is outside the code cache, as in 25. */
#define VM_OUTSIDE_FIELDS(X)                                                                       \
    X(BLOB_CODE_OFFSET, "CodeBlob", "_code_offset")                                                \
    X(BLOB_MUTABLE_DATA, "CodeBlob", "_mutable_data")                                              \
    X(BLOB_RELOCATION_SIZE, "CodeBlob", "_relocation_size")                                        \
    X(NMETHOD_VERIFIED_OFFSET, "nmethod", "_verified_entry_offset")                                \
    X(NMETHOD_IMMUTABLE_DATA, "nmethod", "_immutable_data")                                        \
    X(NMETHOD_SCOPES_OFFSET, "nmethod", "_scopes_data_offset")

/* Each version has one of these. */
#define VM_SOURCE_FIELDS(X)                                                                        \
    X(CLASS_SOURCE, "InstanceKlass", "_source_file_name_index")                                    \
    X(POOL_SOURCE, "ConstantPool", "_source_file_name_index")

#define VM_SIZES(X)                                                                                \
    X(SIZE_OF_BLOCK, "HeapBlock", "")                                                              \
    X(SIZE_OF_NMETHOD, "nmethod", "")                                                              \
    X(SIZE_OF_PC, "PcDesc", "")                                                                    \
    X(SIZE_OF_CONST, "ConstMethod", "")                                                            \
    X(SIZE_OF_POOL, "ConstantPool", "")

#define VM_CONSTANTS(X)                                                                            \
    X(HAS_LINES,                                                                                   \
      "ConstMethod::_has_linenumber_table|ConstMethodFlags::_misc_has_linenumber_table", "")

#define VM_VALUES(X)                                                                               \
    VM_FIELDS(X)                                                                                   \
    VM_INLINE_FIELDS(X) VM_OUTSIDE_FIELDS(X) VM_SOURCE_FIELDS(X) VM_SIZES(X) VM_CONSTANTS(X)

enum vm_value {
#define X(id, owner, name) VM_##id,
    VM_VALUES(X)
#undef X
    VM_VALUE_COUNT
};

/* A static field of StubRoutines, which holds a routine's entry once that has been generated. */
struct vm_stub {
    uint64_t field;
    uint64_t name; /* of the field, in the process */
};

struct vm_tables {
    uint64_t values[VM_VALUE_COUNT]; /* or VM_ABSENT */
    uint64_t stub_list;              /* the address of StubCodeDesc::_list, or 0 */
    size_t stub_count;
    struct vm_stub stubs[VM_MAX_STUBS];
};

/* Finds the tables' symbols. Returns whether the file has them. */
bool vm_tables_inspect(const struct elf_file *file, uint64_t *facts);

/* Whatever is not there, or not yet, is VM_ABSENT. */
void vm_tables_read(const struct runtime_target *target, struct vm_tables *out);

/* Whether nmethods keep their data outside the code cache. */
bool vm_has_outside_data(const struct vm_tables *tables);

/* Names the first value that is needed and absent. */
struct error *vm_tables_check(const struct vm_tables *tables);

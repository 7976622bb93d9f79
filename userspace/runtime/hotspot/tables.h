/* The tables in which HotSpot describes its own structures, for debuggers. Parts of them are filled
 * in when the library is loaded, so they are read from the process and not from the file. */
#pragma once

#include "arch/arch.h"
#include "runtime/runtime.h"

#define VM_ABSENT UINT64_MAX
#define VM_MAX_STUBS 384
#define VM_NAME_BYTES 64

/* A field's offset or a static field's address. Where the owner or the name has changed between
 * versions, the others follow after '|'. Last is how many bytes of it are read; a narrower field
 * is refused. */
#define VM_FIELDS(X)                                                                               \
    X(RELEASE, "Abstract_VM_Version", "_s_vm_release", 8)                                          \
    X(MAJOR_VERSION, "Abstract_VM_Version", "_vm_major_version", 4)                                \
    X(INTERPRETER, "AbstractInterpreter", "_code", 8)                                              \
    X(QUEUE_BUFFER, "StubQueue", "_stub_buffer", 8)                                                \
    X(QUEUE_LIMIT, "StubQueue", "_buffer_limit", 4)                                                \
    X(QUEUE_END, "StubQueue", "_queue_end", 4)                                                     \
    X(CODELET_SIZE, "InterpreterCodelet", "_size", 4)                                              \
    X(CODELET_DESCRIPTION, "InterpreterCodelet", "_description", 8)                                \
    X(CODELET_BYTECODE, "InterpreterCodelet", "_bytecode", 4)                                      \
    X(CALL_STUB_RETURN, "StubRoutines", "_call_stub_return_address", 8)                            \
    X(COUNTERS_START, "PerfMemory", "_start", 8)                                                   \
    X(COUNTERS_TOP, "PerfMemory", "_top", 8)                                                       \
    X(COUNTERS_FIRST, "PerfDataPrologue", "entry_offset", 4)                                       \
    X(COUNTERS_ARE_READY, "PerfDataPrologue", "accessible", 1)                                     \
    X(COUNTER_LENGTH, "PerfDataEntry", "entry_length", 4)                                          \
    X(COUNTER_NAME, "PerfDataEntry", "name_offset", 4)                                             \
    X(COUNTER_DATA, "PerfDataEntry", "data_offset", 4)                                             \
    X(COLLECTED_HEAP, "Universe", "_collectedHeap", 8)                                             \
    X(COLLECTIONS, "CollectedHeap", "_total_collections", 4)                                       \
    X(FLAGS, "JVMFlag|Flag", "flags", 8)                                                           \
    X(FLAG_COUNT, "JVMFlag|Flag", "numFlags", 8)                                                   \
    X(FLAG_NAME, "JVMFlag|Flag", "_name", 8)                                                       \
    X(FLAG_ADDRESS, "JVMFlag|Flag", "_addr", 0)                                                    \
    X(ARRAY_LENGTH, "GrowableArrayBase|GenericGrowableArray", "_len", 4)                           \
    X(ARRAY_DATA, "GrowableArray<int>", "_data", 8)                                                \
    X(HEAP_MEMORY, "CodeHeap", "_memory", 0)                                                       \
    X(HEAP_SEGMENT_MAP, "CodeHeap", "_segmap", 0)                                                  \
    X(HEAP_SEGMENT_SHIFT, "CodeHeap", "_log2_segment_size", 4)                                     \
    X(SPACE_LOW, "VirtualSpace", "_low_boundary", 8)                                               \
    X(SPACE_HIGH, "VirtualSpace", "_high_boundary", 8)                                             \
    X(BLOCK_IS_USED, "HeapBlock::Header", "_used", 1)                                              \
    X(BLOB_NAME, "CodeBlob", "_name", 8)                                                           \
    X(BLOB_SIZE, "CodeBlob", "_size", 4)                                                           \
    X(BLOB_HEADER_SIZE, "CodeBlob", "_header_size", 2)                                             \
    X(BLOB_FRAME_COMPLETE, "CodeBlob", "_frame_complete_offset", 2)                                \
    X(BLOB_FRAME_WORDS, "CodeBlob", "_frame_size", 4)                                              \
    X(NMETHOD_METHOD, "nmethod|CompiledMethod", "_method", 8)                                      \
    X(NMETHOD_ENTRY_BCI, "nmethod", "_entry_bci", 4)                                               \
    X(NMETHOD_OSR_ENTRY, "nmethod", "_osr_entry_point", 8)                                         \
    X(NMETHOD_STUBS, "nmethod", "_stub_offset", 4)                                                 \
    X(NMETHOD_ORIGINAL_PC, "nmethod", "_orig_pc_offset", 4)                                        \
    X(NMETHOD_COMPILE_ID, "nmethod", "_compile_id", 4)                                             \
    X(NMETHOD_LEVEL, "nmethod", "_comp_level", 1)                                                  \
    X(NMETHOD_PCS, "nmethod", "_scopes_pcs_offset", 4)                                             \
    X(PC_OFFSET, "PcDesc", "_pc_offset", 4)                                                        \
    X(PC_SCOPE, "PcDesc", "_scope_decode_offset", 4)                                               \
    X(METHOD_CONST, "Method", "_constMethod", 8)                                                   \
    X(CONST_POOL, "ConstMethod", "_constants", 8)                                                  \
    X(CONST_WORDS, "ConstMethod", "_constMethod_size", 4)                                          \
    X(CONST_FLAGS, "ConstMethod", "_flags|_flags._flags", 2)                                       \
    X(CONST_CODE_SIZE, "ConstMethod", "_code_size", 2)                                             \
    X(CONST_NAME, "ConstMethod", "_name_index", 2)                                                 \
    X(CONST_SIGNATURE, "ConstMethod", "_signature_index", 2)                                       \
    X(POOL_HOLDER, "ConstantPool", "_pool_holder", 8)                                              \
    X(POOL_LENGTH, "ConstantPool", "_length", 4)                                                   \
    X(CLASS_NAME, "Klass", "_name", 8)                                                             \
    X(CLASS_POOL, "InstanceKlass", "_constants", 8)                                                \
    X(SYMBOL_LENGTH, "Symbol", "_length", 2)                                                       \
    X(SYMBOL_BODY, "Symbol", "_body", 0)

/* The forms of a code cache and of its nmethods. */
enum vm_form {
    VM_FORM_8 = 1,  /* one heap; an nmethod holds all its data, and gives offsets of it */
    VM_FORM_11 = 2, /* up to 21: several heaps, and some addresses in place of offsets */
    VM_FORM_25 = 4, /* the data is outside the code cache */
};

/* tables.c says which forms have each. */
#define VM_FORM_FIELDS(X)                                                                          \
    X(ONLY_HEAP, "CodeCache", "_heap", 8)                                                          \
    X(HAS_STARTED, "Universe", "_fully_initialized", 1)                                            \
    X(HEAPS, "CodeCache", "_heaps", 8)                                                             \
    X(CODE_LOW, "CodeCache", "_low_bound", 8)                                                      \
    X(CODE_HIGH, "CodeCache", "_high_bound", 8)                                                    \
    X(BLOB_CODE_BEGIN, "CodeBlob", "_code_begin", 8)                                               \
    X(BLOB_CODE_OFFSET, "CodeBlob", "_code_offset", 4)                                             \
    X(BLOB_MUTABLE_DATA, "CodeBlob", "_mutable_data", 8)                                           \
    X(BLOB_RELOCATION_SIZE, "CodeBlob", "_relocation_size", 4)                                     \
    X(NMETHOD_VERIFIED_ENTRY, "nmethod", "_verified_entry_point", 8)                               \
    X(NMETHOD_VERIFIED_OFFSET, "nmethod", "_verified_entry_offset", 2)                             \
    X(NMETHOD_SCOPES_BEGIN, "CompiledMethod", "_scopes_data_begin", 8)                             \
    X(NMETHOD_SCOPES_OFFSET, "nmethod", "_scopes_data_offset", 4)                                  \
    X(NMETHOD_METADATA, "nmethod", "_metadata_offset", 4)                                          \
    X(NMETHOD_DEPENDENCIES, "nmethod", "_dependencies_offset", 4)                                  \
    X(NMETHOD_IMMUTABLE_DATA, "nmethod", "_immutable_data", 8)

/* Each version has one of these. */
#define VM_SOURCE_FIELDS(X)                                                                        \
    X(CLASS_SOURCE, "InstanceKlass", "_source_file_name_index", 2)                                 \
    X(POOL_SOURCE, "ConstantPool", "_source_file_name_index", 2)

/* Without these, a walk ends where native code cannot be walked. */
#define VM_ANCHOR_FIELDS(X)                                                                        \
    X(THREAD_ANCHOR, "JavaThread", "_anchor", 0)                                                   \
    X(ANCHOR_SP, "JavaFrameAnchor", "_last_Java_sp", 8)                                            \
    X(ANCHOR_IP, "JavaFrameAnchor", "_last_Java_pc", 8)                                            \
    X(ANCHOR_FP, "JavaFrameAnchor", "_last_Java_fp", 8)

/* Without these, the frames that a virtual thread has left in the heap are not read. */
#define VM_CHUNK_FIELDS(X)                                                                         \
    X(KNOWN_CLASSES, "vmClasses", "_klasses[static_cast<int>(vmClassID::Object_klass_knum)]", 8)   \
    X(CLASS_FIELDS, "InstanceKlass", "_fieldinfo_stream", 8)                                       \
    X(CLASS_LAYOUT, "Klass", "_layout_helper", 4)                                                  \
    X(BYTES_DATA, "Array<u1>", "_data", 0)                                                         \
    X(IS_COLLECTING, "CollectedHeap", "_is_stw_gc_active|_is_gc_active", 1)                        \
    X(OOP_BASE, "CompressedOops", "_base|_narrow_oop._base", 8)                                    \
    X(OOP_SHIFT, "CompressedOops", "_shift|_narrow_oop._shift", 4)                                 \
    X(KLASS_BASE, "CompressedKlassPointers", "_base|_narrow_klass._base", 8)                       \
    X(KLASS_SHIFT, "CompressedKlassPointers", "_shift|_narrow_klass._shift", 4)                    \
    X(THREAD_STATE, "JavaThread", "_thread_state", 4)                                              \
    X(THREAD_STACK, "JavaThread", "_stack_base", 8)                                                \
    X(Z_GLOBALS, "ZGlobalsForVMStructs", "_instance_p", 8)                                         \
    X(Z_STALE_BITS, "ZGlobalsForVMStructs", "_ZPointerLoadBadMask", 8)                             \
    X(Z_SHIFT, "ZGlobalsForVMStructs", "_ZPointerLoadShift", 8)                                    \
    X(OLD_Z_GLOBALS, "XGlobalsForVMStructs", "_instance_p", 8)                                     \
    X(OLD_Z_STALE_BITS, "XGlobalsForVMStructs", "_XAddressBadMask", 8)

#define VM_SIZES(X)                                                                                \
    X(SIZE_OF_BLOCK, "HeapBlock", "", 0)                                                           \
    X(SIZE_OF_NMETHOD, "nmethod", "", 0)                                                           \
    X(SIZE_OF_FLAG, "JVMFlag|Flag", "", 0)                                                         \
    X(SIZE_OF_PC, "PcDesc", "", 0)                                                                 \
    X(SIZE_OF_CONST, "ConstMethod", "", 0)                                                         \
    X(SIZE_OF_POOL, "ConstantPool", "", 0)

#define VM_CONSTANTS(X)                                                                            \
    X(HAS_LINES,                                                                                   \
      "ConstMethod::_has_linenumber_table|ConstMethodFlags::_misc_has_linenumber_table", "", 0)    \
    X(ENTRY_BCI, "InvocationEntryBci", "", 0)

#define VM_VALUES(X)                                                                               \
    VM_FIELDS(X)                                                                                   \
    VM_FORM_FIELDS(X)                                                                              \
    VM_SOURCE_FIELDS(X) VM_ANCHOR_FIELDS(X) VM_CHUNK_FIELDS(X) VM_SIZES(X) VM_CONSTANTS(X)

enum vm_value {
#define X(id, owner, name, bytes) VM_##id,
    VM_VALUES(X)
#undef X
    VM_VALUE_COUNT
};

/* Boolean -XX flags. One is on if any of its names is. */
#define VM_SWITCHES(X)                                                                             \
    X(RECORDS_ALL_CODE, "DebugNonSafepoints")                                                      \
    X(COUNTS_COLLECTIONS, "UseG1GC|UseSerialGC|UseParallelGC|UseZGC|UseEpsilonGC")                 \
    X(STOPS_THE_WORLD, "UseG1GC|UseSerialGC|UseParallelGC|UseEpsilonGC")                           \
    X(USES_Z, "UseZGC")                                                                            \
    X(Z_HAS_GENERATIONS, "ZGenerational")                                                          \
    X(USES_SHENANDOAH, "UseShenandoahGC")                                                          \
    X(NARROW_OOPS, "UseCompressedOops")                                                            \
    X(NARROW_KLASSES, "UseCompressedClassPointers")                                                \
    X(COMPACT_HEADERS, "UseCompactObjectHeaders")

enum vm_switch {
#define X(id, names) VM_##id,
    VM_SWITCHES(X)
#undef X
};

/* A static field of StubRoutines, which holds a routine's entry once that has been generated. */
struct vm_stub {
    uint64_t field;
    uint64_t name; /* of the field, in the process */
};

struct vm_tables {
    uint64_t values[VM_VALUE_COUNT]; /* or VM_ABSENT */
    uint8_t widths[VM_VALUE_COUNT];  /* of the fields' types, in bytes; 0 where unknown */
    uint64_t stub_list;              /* the address of StubCodeDesc::_list, or 0 */
    size_t stub_count;
    struct vm_stub stubs[VM_MAX_STUBS];
};

/* Finds the tables' symbols. Returns whether the file has them. */
bool vm_tables_inspect(const struct elf_file *file, uint64_t *facts);

/* Whatever is not there, or not yet, is VM_ABSENT. */
void vm_tables_read(const struct runtime_target *target, struct vm_tables *out);

/* The bits of enum vm_switch that are on. */
uint32_t vm_tables_switches(const struct vm_tables *tables, struct target_memory *memory);

enum vm_form vm_tables_form(const struct vm_tables *tables);

/* Whether a field is there, and as wide as what is read of it. */
bool vm_tables_have(const struct vm_tables *tables, enum vm_value id);

/* Names the first value that is needed, and absent or too narrow. */
struct error *vm_tables_check(const struct vm_tables *tables);

/* Continuation and StackChunk are Java classes, so their layouts depend on the JVM's flags, and are
 * taken from the classes' own lists of fields. */
#include "runtime/hotspot/chunk_layout.h"

#include "runtime/hotspot/symbol.h"

#define FIRST_VERSION 21
#define KNOWN_CLASSES_MAX 256
#define FIELDS_MAX_BYTES 1024
#define COLLECTOR_MAX_DISTANCE 28

/* The flags of a field that each add a number to its row. */
#define FIELD_HAS_VALUE 0x01
#define FIELD_IS_GENERIC 0x04
#define FIELD_IS_CONTENDED 0x10

#define OBJECT_CLASS_AT 8
#define COMPACT_HEADER_CLASS_SHIFT 42

static uint64_t find_known_class(const struct vm_view *view, const char *wanted)
{
    char name[SYMBOL_MAX_BYTES];

    for (uint64_t i = 0; i < KNOWN_CLASSES_MAX; i++) {
        uint64_t klass = target_u64(view->memory, vm_value(view, VM_KNOWN_CLASSES) + 8 * i);

        if (klass && symbol_read(view, vm_word_at(view, klass, VM_CLASS_NAME), name) &&
            !strcmp(name, wanted))
            return klass;
    }
    return 0;
}

/* Returns 0 where there is none. The list has the counts of the declared fields and of those that
 * the JVM adds, and then a row of compressed numbers for each. */
static uint8_t find_field(const struct vm_view *view, uint64_t klass, const char *wanted)
{
    uint64_t list = vm_word_at(view, klass, VM_CLASS_FIELDS);
    uint32_t len = target_u32(view->memory, list);
    uint8_t bytes[FIELDS_MAX_BYTES];
    char name[SYMBOL_MAX_BYTES];
    struct vm_object pool;

    if (len > sizeof(bytes) ||
        !target_read(view->memory, list + vm_value(view, VM_BYTES_DATA), bytes, len) ||
        !vm_object_read(view, vm_word_at(view, klass, VM_CLASS_POOL),
                        vm_value(view, VM_SIZE_OF_POOL), &pool))
        return 0;

    struct cursor stream = cursor_over((struct span){bytes, len});
    uint32_t count = vm_stream_number(view->vm, &stream);

    vm_stream_number(view->vm, &stream);
    for (; count && !stream.failed; count--) {
        enum {
            NAME,
            TYPE,
            OFFSET,
            ACCESS,
            FLAGS,
            COLUMNS
        };
        uint32_t row[COLUMNS];

        for (size_t i = 0; i < COLUMNS; i++)
            row[i] = vm_stream_number(view->vm, &stream);
        for (uint32_t more = row[FLAGS] & (FIELD_HAS_VALUE | FIELD_IS_GENERIC | FIELD_IS_CONTENDED);
             more; more &= more - 1)
            vm_stream_number(view->vm, &stream);
        if (symbol_read_constant(view, &pool, row[NAME], name) && !strcmp(name, wanted))
            return row[OFFSET] <= UINT8_MAX ? (uint8_t)row[OFFSET] : 0;
    }
    return 0;
}

static bool place_fields(const struct vm_view *view, uint64_t chunk, struct hotspot_chunks *out)
{
    uint32_t object_bytes = vm_int_at(view, chunk, VM_CLASS_LAYOUT) & ~7U;

    out->tail_at = find_field(view, find_known_class(view, "jdk/internal/vm/Continuation"), "tail");
    out->parent_at = find_field(view, chunk, "parent");
    out->sp_at = find_field(view, chunk, "sp");
    out->bottom_at = find_field(view, chunk, "bottom");
    out->frames_at = (uint8_t)object_bytes;
    /* The first updates of Java 21 note the oldest frame's arguments instead. */
    if (!out->bottom_at) {
        out->unused_at = find_field(view, chunk, "argsize");
        out->bottom_at = out->unused_at ? find_field(view, chunk, "size") : 0;
    }
    return out->tail_at && out->parent_at && out->sp_at && out->bottom_at &&
           object_bytes <= UINT8_MAX;
}

static void describe_header(const struct vm_view *view, uint64_t chunk, struct hotspot_chunks *out)
{
    uint64_t narrow =
        (chunk - vm_word_at(view, 0, VM_KLASS_BASE)) >> vm_int_at(view, 0, VM_KLASS_SHIFT) % 32;

    if (vm_is_on(view, VM_COMPACT_HEADERS)) {
        out->class_mask = UINT64_MAX << COMPACT_HEADER_CLASS_SHIFT;
        out->class_bits = narrow << COMPACT_HEADER_CLASS_SHIFT;
        return;
    }
    out->class_at = OBJECT_CLASS_AT;
    out->class_mask = vm_is_on(view, VM_NARROW_KLASSES) ? UINT32_MAX : UINT64_MAX;
    out->class_bits = vm_is_on(view, VM_NARROW_KLASSES) ? narrow : chunk;
}

/* The address of one of ZGC's variables, or 0. */
static uint64_t find_z_variable(const struct vm_view *view, enum vm_value globals,
                                enum vm_value field)
{
    const struct vm_tables *tables = &view->vm->tables;

    return vm_tables_have(tables, globals) && vm_tables_have(tables, field)
               ? vm_word_at(view, vm_word_at(view, 0, globals), field)
               : 0;
}

static bool describe_references(const struct vm_view *view, struct hotspot_chunks *out)
{
    out->reference_bytes = vm_is_on(view, VM_NARROW_OOPS) ? 4 : 8;
    if (vm_is_on(view, VM_NARROW_OOPS)) {
        out->reference_base = vm_word_at(view, 0, VM_OOP_BASE);
        out->reference_shift = (uint8_t)vm_int_at(view, 0, VM_OOP_SHIFT);
    }
    if (!vm_is_on(view, VM_USES_Z))
        return true;
    /* Java 21 has both this one and its successor. */
    if (vm_value(view, VM_OLD_Z_GLOBALS) != VM_ABSENT && !vm_is_on(view, VM_Z_HAS_GENERATIONS)) {
        out->stale_bits = find_z_variable(view, VM_OLD_Z_GLOBALS, VM_OLD_Z_STALE_BITS);
        return out->stale_bits;
    }
    out->stale_bits = find_z_variable(view, VM_Z_GLOBALS, VM_Z_STALE_BITS);
    out->colour_shift = find_z_variable(view, VM_Z_GLOBALS, VM_Z_SHIFT);
    return out->stale_bits && out->colour_shift;
}

static bool describe_collector(const struct vm_view *view, struct hotspot_chunks *out)
{
    uint64_t distance = vm_value(view, VM_COLLECTIONS) - vm_value(view, VM_IS_COLLECTING);

    out->collector = vm_word_at(view, 0, VM_COLLECTED_HEAP) + vm_value(view, VM_IS_COLLECTING);
    out->collections_at = (uint8_t)distance;
    if (distance > COLLECTOR_MAX_DISTANCE || distance % 4)
        return false;
    if (vm_is_on(view, VM_STOPS_THE_WORLD))
        return true;
    out->thread_state_at = (uint16_t)vm_value(view, VM_THREAD_STATE);
    out->thread_stack_at = (uint16_t)vm_value(view, VM_THREAD_STACK);
    return (vm_is_on(view, VM_USES_Z) || vm_is_on(view, VM_USES_SHENANDOAH)) &&
           out->thread_state_at;
}

struct hotspot_chunks chunks_describe(const struct vm_view *view)
{
    struct hotspot_chunks found = {0};
    bool is_known = view->vm->major_version >= FIRST_VERSION && !view->vm->layout.is_untried;

    for (enum vm_value id = VM_KNOWN_CLASSES; id < VM_Z_GLOBALS; id++)
        is_known = is_known && vm_tables_have(&view->vm->tables, id);

    uint64_t chunk = is_known ? find_known_class(view, "jdk/internal/vm/StackChunk") : 0;

    if (!chunk || !place_fields(view, chunk, &found) || !describe_references(view, &found) ||
        !describe_collector(view, &found))
        return (struct hotspot_chunks){0};
    describe_header(view, chunk, &found);
    return found;
}

#include "runtime/hotspot/attach.h"

#include "base/clock.h"
#include "runtime/hotspot/chunk_layout.h"
#include "runtime/hotspot/evidence.h"
#include "runtime/hotspot/method.h"

/* Up to Java 8, HotSpot had version numbers of its own. */
#define HOTSPOT_OF_JAVA_8 25

#define OLDEST_LATER_VERSION 11
#define NEWEST_TRIED_VERSION 25

/* Before it, a thread of its own freed compiled code. */
#define VERSION_WITHOUT_SWEEPER 20

#define INTERPRETER_MAX_BYTES (2 * MIB)
#define INTERPRETER_MAX_SLACK_BYTES 256
#define COUNTERS_MAX_BYTES (2 * MIB)
#define METHOD_ENTRY_MARK "method entry point"

static uint32_t u32_in(struct cursor *cursor, uint64_t position)
{
    cursor_seek(cursor, position);
    return cursor_u32(cursor);
}

static struct hotspot_range range_between(uint64_t start, uint64_t end)
{
    return (struct hotspot_range){start, end > start ? end - start : 0};
}

static struct error *find_heaps(const struct vm_view *view, struct hotspot_layout *layout)
{
    uint64_t items = vm_value(view, VM_ONLY_HEAP);
    uint32_t count = 1;

    if (view->vm->form != VM_FORM_8) {
        uint64_t array = vm_word_at(view, 0, VM_HEAPS);

        items = vm_word_at(view, array, VM_ARRAY_DATA);
        count = vm_int_at(view, array, VM_ARRAY_LENGTH);
        layout->code_cache =
            range_between(vm_word_at(view, 0, VM_CODE_LOW), vm_word_at(view, 0, VM_CODE_HIGH));
    }
    if (!count || count > HOTSPOT_MAX_HEAPS)
        return error_new("it has %u code heaps, not 1 to %d", count, HOTSPOT_MAX_HEAPS);
    for (uint64_t i = 0; i < count; i++) {
        uint64_t heap = target_u64(view->memory, items + 8 * i);
        uint64_t space = heap + vm_value(view, VM_HEAP_MEMORY);

        layout->heaps[i] = (struct hotspot_heap){
            range_between(vm_word_at(view, space, VM_SPACE_LOW),
                          vm_word_at(view, space, VM_SPACE_HIGH)),
            vm_word_at(view, heap + vm_value(view, VM_HEAP_SEGMENT_MAP), VM_SPACE_LOW),
            heap + vm_value(view, VM_HEAP_SEGMENT_SHIFT),
        };
        if (view->vm->form == VM_FORM_8)
            layout->code_cache = layout->heaps[i].code;
        layout->segment_shift = vm_int_at(view, heap, VM_HEAP_SEGMENT_SHIFT);
        if (!hotspot_holds(&layout->code_cache, layout->heaps[i].code.start) ||
            !layout->heaps[i].segment_map || layout->segment_shift - 1 >= 16)
            return error_new("its code heaps cannot be read");
    }
    return NULL;
}

/* The interpreter is a row of codelets, and those that enter methods lie together. */
static struct error *read_interpreter(const struct vm_view *view, struct vm *vm)
{
    struct hotspot_range code = vm->layout.interpreter;

    if (code.bytes > INTERPRETER_MAX_BYTES)
        return error_new("its interpreter is larger than %zu MiB", INTERPRETER_MAX_BYTES / MIB);

    AUTO_FREE uint8_t *bytes = xcalloc(code.bytes, 1);
    struct cursor cursor = cursor_over((struct span){bytes, code.bytes});
    struct interpreter_code found = {.bytes = {bytes, code.bytes}};

    if (!target_read(view->memory, code.start, bytes, code.bytes))
        return error_new("its interpreter cannot be read");
    for (uint64_t at = 0, size = 1; size && at < code.bytes; at += size) {
        char text[sizeof("native " METHOD_ENTRY_MARK)];

        size = u32_in(&cursor, at + vm_value(view, VM_CODELET_SIZE));
        if ((int32_t)u32_in(&cursor, at + vm_value(view, VM_CODELET_BYTECODE)) >= 0)
            break;
        cursor_seek(&cursor, at + vm_value(view, VM_CODELET_DESCRIPTION));
        if (target_string(view->memory, cursor_u64(&cursor), text, sizeof(text)) &&
            strstr(text, METHOD_ENTRY_MARK) && found.entry_count < INTERPRETER_MAX_ENTRIES)
            found.entries[found.entry_count++] = (struct hotspot_range){at, size};
    }
    if (!found.entry_count)
        return error_new("its interpreter has no method entries");

    const struct hotspot_range *last = &found.entries[found.entry_count - 1];

    vm->layout.method_entries =
        range_between(code.start + found.entries[0].start, code.start + last->start + last->bytes);
    return evidence_of_interpreter(&found, vm);
}

static bool is_text_at(struct cursor cursor, uint64_t position, const char *text)
{
    cursor_seek(&cursor, position);

    struct span found = cursor_span(&cursor, strlen(text) + 1);

    return found.data && !memcmp(found.data, text, found.len);
}

/* Among those that jstat shows; -XX:-UsePerfData leaves none. Returns false if one is yet to come.
 */
static bool find_counters(const struct vm_view *view, struct hotspot_layout *layout)
{
    struct hotspot_range counters =
        range_between(vm_word_at(view, 0, VM_COUNTERS_START), vm_word_at(view, 0, VM_COUNTERS_TOP));

    if (!counters.bytes || counters.bytes > COUNTERS_MAX_BYTES)
        return true;

    AUTO_FREE uint8_t *bytes = xcalloc(counters.bytes, 1);
    struct cursor cursor = cursor_over((struct span){bytes, counters.bytes});

    if (!target_read(view->memory, counters.start, bytes, counters.bytes))
        return true;
    cursor_seek(&cursor, vm_value(view, VM_COUNTERS_ARE_READY));

    bool has_started = cursor_u8(&cursor);

    for (uint64_t at = u32_in(&cursor, vm_value(view, VM_COUNTERS_FIRST)), size = 1; size;
         at += size) {
        uint64_t name = at + u32_in(&cursor, at + vm_value(view, VM_COUNTER_NAME));
        uint64_t data = at + u32_in(&cursor, at + vm_value(view, VM_COUNTER_DATA));

        size = u32_in(&cursor, at + vm_value(view, VM_COUNTER_LENGTH));
        if (is_text_at(cursor, name, "java.cls.unloadedClasses"))
            layout->unloadings = counters.start + data;
        if (is_text_at(cursor, name, "sun.ci.totalCompiles"))
            layout->compilations = counters.start + data;
    }
    return has_started || layout->compilations;
}

/* The address of their count, or 0. Shenandoah leaves it alone, and so may a new collector. */
static uint64_t find_collections(const struct vm_view *view)
{
    if (!vm_is_on(view, VM_COUNTS_COLLECTIONS))
        return 0;
    return vm_word_at(view, 0, VM_COLLECTED_HEAP) + vm_value(view, VM_COLLECTIONS);
}

static struct error *place_fields(const struct vm_view *view, struct hotspot_layout *layout)
{
    bool code_is_offset = view->vm->form != VM_FORM_11;
    bool entry_is_offset = view->vm->form == VM_FORM_25;
    uint64_t block = vm_value(view, VM_SIZE_OF_BLOCK);
    uint64_t nmethod = vm_value(view, VM_SIZE_OF_NMETHOD);
    const struct {
        uint32_t *place;
        enum vm_value field;
    } fields[] = {
        {&layout->at.name, VM_BLOB_NAME},
        {&layout->at.size, VM_BLOB_SIZE},
        {&layout->at.header_size, VM_BLOB_HEADER_SIZE},
        {&layout->at.frame_complete, VM_BLOB_FRAME_COMPLETE},
        {&layout->at.frame_words, VM_BLOB_FRAME_WORDS},
        {&layout->at.code, code_is_offset ? VM_BLOB_CODE_OFFSET : VM_BLOB_CODE_BEGIN},
        {&layout->at.verified_entry,
         entry_is_offset ? VM_NMETHOD_VERIFIED_OFFSET : VM_NMETHOD_VERIFIED_ENTRY},
        {&layout->at.osr_entry, VM_NMETHOD_OSR_ENTRY},
        {&layout->at.entry_bci, VM_NMETHOD_ENTRY_BCI},
        {&layout->at.stubs, VM_NMETHOD_STUBS},
        {&layout->at.original_pc, VM_NMETHOD_ORIGINAL_PC},
        {&layout->at.compile_id, VM_NMETHOD_COMPILE_ID},
        {&layout->at.level, VM_NMETHOD_LEVEL},
    };

    if (block >= HOTSPOT_MAX_HEADER_BYTES || nmethod >= HOTSPOT_MAX_HEADER_BYTES - block ||
        nmethod < 8 || vm_value(view, VM_BLOCK_IS_USED) >= block)
        return error_new("its nmethods have a header of an unknown size");
    for (size_t i = 0; i < ARRAY_LEN(fields); i++) {
        if (vm_value(view, fields[i].field) > nmethod - 4)
            return error_new("its tables put a field outside its nmethod");
        *fields[i].place = (uint32_t)(block + vm_value(view, fields[i].field));
    }
    layout->code_is_offset = code_is_offset;
    layout->entry_is_offset = entry_is_offset;
    layout->block_bytes = (uint32_t)block;
    layout->nmethod_bytes = (uint32_t)nmethod;
    layout->at.is_used = (uint32_t)vm_value(view, VM_BLOCK_IS_USED);
    return NULL;
}

static uint32_t find_anchor(const struct vm_view *view)
{
    bool is_ours = vm_value(view, VM_ANCHOR_SP) == offsetof(struct hotspot_anchor, sp) &&
                   vm_value(view, VM_ANCHOR_IP) == offsetof(struct hotspot_anchor, ip) &&
                   vm_value(view, VM_ANCHOR_FP) == offsetof(struct hotspot_anchor, fp);

    return is_ours && vm_value(view, VM_THREAD_ANCHOR) != VM_ABSENT
               ? (uint32_t)vm_value(view, VM_THREAD_ANCHOR)
               : 0;
}

/* "17.0.9+9-Debian-1" gives "17.0.9", and Java 8's "25.472-b08" gives "8u472". */
static void read_version(const struct vm_view *view, char out[RUNTIME_VERSION_BYTES])
{
    if (!target_string(view->memory, vm_word_at(view, 0, VM_RELEASE), out, RUNTIME_VERSION_BYTES))
        out[0] = '\0';
    out[strspn(out, "0123456789.")] = '\0';
    if (view->vm->form == VM_FORM_8 && !strncmp(out, "25.", 3)) {
        memmove(out, out + 1, strlen(out));
        out[0] = '8';
        out[1] = 'u';
    }
}

static struct error *find_major_version(const struct vm_view *view, uint32_t *out)
{
    bool is_old = view->vm->form == VM_FORM_8;
    uint32_t version = vm_int_at(view, 0, VM_MAJOR_VERSION);

    *out = is_old ? 8 : version;
    if (is_old ? version != HOTSPOT_OF_JAVA_8 : version < OLDEST_LATER_VERSION)
        return error_new("of the versions before %d, only 8 is supported", OLDEST_LATER_VERSION);
    return NULL;
}

/* After Java 8, the interpreter's buffer is then cut down to what it uses. */
static bool has_whole_interpreter(const struct vm_view *view, uint64_t queue)
{
    if (view->vm->form == VM_FORM_8)
        return (uint8_t)vm_int_at(view, 0, VM_HAS_STARTED);
    return vm_int_at(view, queue, VM_QUEUE_LIMIT) <=
           view->vm->layout.interpreter.bytes + INTERPRETER_MAX_SLACK_BYTES;
}

struct error *hotspot_attach(const struct runtime_target *target, struct runtime_attachment *out)
{
    AUTO_FREE struct vm *vm = xcalloc(1, sizeof(*vm));
    const struct vm_view view = {vm, target->memory};
    struct hotspot_layout *layout = &vm->layout;

    vm_tables_read(target, &vm->tables);

    uint64_t queue =
        vm_value(&view, VM_INTERPRETER) == VM_ABSENT ? 0 : vm_word_at(&view, 0, VM_INTERPRETER);

    out->is_early = !queue;
    if (out->is_early)
        return NULL;
    vm->form = vm_tables_form(&vm->tables);
    read_version(&view, out->version);
    TRY(vm_tables_check(&vm->tables));
    TRY(find_major_version(&view, &vm->major_version));
    if ((int32_t)vm_value(&view, VM_ENTRY_BCI) != METHOD_NO_BCI)
        return error_new("its InvocationEntryBci is not %d", METHOD_NO_BCI);
    layout->interpreter.start = vm_word_at(&view, queue, VM_QUEUE_BUFFER);
    layout->interpreter.bytes = vm_int_at(&view, queue, VM_QUEUE_END);
    layout->call_stub_return = vm_word_at(&view, 0, VM_CALL_STUB_RETURN);
    out->is_early = !layout->interpreter.bytes || !layout->call_stub_return ||
                    !has_whole_interpreter(&view, queue) || !find_counters(&view, layout);
    if (out->is_early)
        return NULL;
    vm->switches = vm_tables_switches(&vm->tables, target->memory);
    TRY(place_fields(&view, layout));
    TRY(find_heaps(&view, layout));
    TRY(read_interpreter(&view, vm));
    TRY(evidence_of_call_stub(&view));
    TRY(evidence_of_code_heap(&view));
    if (!evidence_of_allocators(&view))
        layout->compilations = 0;

    uint64_t collections = find_collections(&view);

    vm->counts_unloaded_classes = layout->unloadings != 0;
    /* A class whose method runs can be unloaded only by a collection that begins later. */
    layout->unloadings = layout->unloadings ?: collections;
    layout->collections = vm->major_version >= VERSION_WITHOUT_SWEEPER ? collections : 0;
    layout->anchor = find_anchor(&view);
    layout->is_untried = vm->major_version > NEWEST_TRIED_VERSION;
    layout->chunks = chunks_describe(&view);
    layout->identity = clock_ns(CLOCK_MONOTONIC);
    memcpy(out->layout, layout, sizeof(*layout));
    out->state = TAKE(vm);
    return NULL;
}

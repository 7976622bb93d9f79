#include "runtime/ruby/attach.h"

#include "base/memory.h"
#include "runtime/ruby/names.h"

/* The same in every release. */
#define VM_RACTOR_COUNT 24
#define VM_MAIN_RACTOR 32
#define VM_MAIN_THREAD 40
#define THREAD_VM 32

#define RACTOR_SEARCHED_BYTES 1024
#define MACHINE_STACK_MIN_BYTES (4 * KIB)

/* The main thread runs on, and may leave a fiber while that is being read. */
#define CONTEXT_TRIES 8

struct vm {
    uint64_t address; /* 0 where the file does not lead to it, or it has not been made */
    uint64_t collector_flags;
    bool is_known;
};

static struct vm find_vm(const struct runtime_target *target)
{
    const struct ruby_build *build = ruby_build_of(target);
    const struct ruby_collector_path *path = &build->collector;
    struct vm vm = {.address = target->load_bias, .is_known = true};

    if (path->load_count < 3 || path->load_count > RUBY_MAX_LOADS || path->bit >= 32) {
        vm.is_known = build->vm_pointer;
        vm.address = vm.is_known ? target_u64(target->memory, vm.address + build->vm_pointer) : 0;
        return vm;
    }

    const uint64_t *load = path->loads;

    for (; load < path->loads + path->load_count - 2; load++)
        vm.address = target_u64(target->memory, vm.address + *load);
    vm.collector_flags = target_u64(target->memory, vm.address + load[0]) + load[1];
    return vm;
}

/* It has none before it starts, and from the moment that it begins to free everything. */
static bool has_main_thread(struct target_memory *memory, const struct vm *vm)
{
    return !vm->is_known || (vm->address && target_u64(memory, vm->address + VM_MAIN_THREAD));
}

/* A Ractor keeps the context that has its lock just before its main thread. */
static uint64_t find_running_context(struct target_memory *memory, uint64_t vm)
{
    uint64_t ractor = target_u64(memory, vm + VM_MAIN_RACTOR);
    uint64_t main_thread = target_u64(memory, vm + VM_MAIN_THREAD);

    for (uint64_t at = ractor; at - ractor < RACTOR_SEARCHED_BYTES; at += sizeof(uint64_t)) {
        if (target_u64(memory, at + sizeof(uint64_t)) != main_thread)
            continue;

        uint64_t context = target_u64(memory, at);
        uint64_t thread = target_u64(memory, context + offsetof(struct ruby_context, thread));

        if (target_u64(memory, thread + THREAD_VM) == vm)
            return at;
    }
    return 0;
}

static bool is_machine_stack(const struct ruby_machine_stack *stack, uint64_t jump_buffer)
{
    return stack->max_bytes >= MACHINE_STACK_MIN_BYTES && stack->max_bytes <= stack->top &&
           (!jump_buffer || stack->top - jump_buffer < stack->max_bytes);
}

/* Every stack ends in a dummy frame. The main thread's own has the iseq "<main>". */
static bool is_context_of(const struct ruby_objects *objects, struct target_memory *memory,
                          uint64_t thread)
{
    const struct ruby_release *release = objects->release;
    uint64_t address = target_u64(memory, thread + release->thread_context);
    struct ruby_machine_stack machine;
    struct ruby_control_frame dummy;
    struct ruby_context context;

    if (!target_read(memory, address, &context, sizeof(context)) || context.thread != thread ||
        !target_read(memory, address + release->context_machine, &machine, sizeof(machine)))
        return false;

    uint64_t end = context.vm_stack + context.vm_stack_words * sizeof(uint64_t);

    return is_machine_stack(&machine, context.jump_buffer) &&
           (end - context.frame) % release->frame_bytes == 0 &&
           target_read(memory, end - release->frame_bytes, &dummy, sizeof(dummy)) &&
           (target_u64(memory, dummy.environment) & RUBY_MAGIC_MASK) == RUBY_MAGIC_DUMMY &&
           (!dummy.iseq || ruby_is_top_iseq(objects, memory, dummy.iseq));
}

static struct error *check_threads(const struct ruby_objects *objects, struct target_memory *memory,
                                   uint64_t vm)
{
    for (int tried = 0; tried < CONTEXT_TRIES; tried++) {
        uint64_t thread = target_u64(memory, vm + VM_MAIN_THREAD);

        if (target_u64(memory, thread + THREAD_VM) == vm && is_context_of(objects, memory, thread))
            return NULL;
    }
    return error_new("its threads are not laid out as those of its version");
}

static struct error *learn(const struct runtime_target *target, const struct vm *vm,
                           uint64_t complex, struct ruby_objects *objects)
{
    struct ruby_range data = ruby_build_of(target)->data;

    data.start += target->load_bias;
    if (!ruby_learn_ids(objects, target->memory, data))
        return error_new("its table of names was not found");
    if (!ruby_learn_classes(objects, target->memory, vm->address, complex))
        return error_new("its classes are not laid out as those of its version");
    return vm->is_known ? check_threads(objects, target->memory, vm->address) : NULL;
}

struct error *ruby_attach(const struct runtime_target *target, struct ruby_layout *layout,
                          struct ruby_objects *objects, bool *is_early)
{
    const struct ruby_build *build = ruby_build_of(target);
    struct target_memory *memory = target->memory;

    objects->release = ruby_release_of(build);
    if (!objects->release || build->context_slot_count - 1 >= RUBY_MAX_CONTEXT_SLOTS)
        return error_new("what was learned from its file is malformed");

    uint64_t complex = target_u64(memory, target->load_bias + build->complex_class);
    struct vm vm = find_vm(target);

    *is_early = !complex || !has_main_thread(memory, &vm) ||
                !thread_block_locate(&build->thread_block, target, build->context_slots,
                                     &layout->context_slots);
    if (*is_early)
        return NULL;

    AUTO_ERROR struct error *error = learn(target, &vm, complex, objects);

    if (error) {
        *is_early = !has_main_thread(memory, &vm);
        return *is_early ? NULL : TAKE(error);
    }
    layout->context_slot_count = build->context_slot_count;
    layout->engine_start = target->load_bias + build->engine.start;
    layout->engine_bytes = build->engine.bytes;
    layout->frame_bytes = objects->release->frame_bytes;
    layout->context_machine = objects->release->context_machine;
    layout->has_small_slots = objects->release->has_small_slots;
    layout->running_context = vm.collector_flags ? find_running_context(memory, vm.address) : 0;
    if (layout->running_context) {
        layout->collector_flags = vm.collector_flags;
        layout->collecting_mask = 1U << build->collector.bit;
        layout->ractor_count = vm.address + VM_RACTOR_COUNT;
    }
    return NULL;
}

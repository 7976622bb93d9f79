/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Tells which function a JSFunction is.
 *
 * Only a full collection frees or moves a SharedFunctionInfo, or code. So what was read of them
 * holds for as long as their isolate's count of those collections stays the same. */
#pragma once

#include "runtime/heap_window.h"
#include "runtime/v8/frames.h"

/* A walk that userspace finishes from a copy of the stack finds a heap that has moved on. */
#ifdef __bpf__
#define V8_IS_LATE false
#define V8_PLAIN_LOOP _Pragma("clang loop unroll(disable)")
#else
#define V8_IS_LATE true
#define V8_PLAIN_LOOP
#endif

#define V8_MIN_BUILTINS_BYTES (256 << 10)
#define V8_MAX_BUILTINS_BYTES (16 << 20)
#define V8_PAGE_BYTES (256 << 10)
#define V8_KNOWN_PAIRS 1024
#define V8_KNOWN_THREADS 256
#define V8_SAMPLES_PER_REREAD 128
#define V8_SCANNED_INSTRUCTIONS 32

enum v8_window_kind {
    V8_FUNCTIONS,
    V8_SHAREDS,
    V8_SCRIPTS,
    V8_WINDOW_COUNT
};

/* The instructions on both sides of the end of a frame's address. */
struct v8_site {
    uint64_t before;
    uint64_t after;
};

struct __attribute__((may_alias)) v8_scratch {
    struct heap_window windows[V8_WINDOW_COUNT];
    uint64_t word;
    struct v8_site site;
    struct v8_lead lead;
    struct v8_builtins builtins;

    /* For a reading of the code ahead of the leaf. */
    uint32_t instructions[V8_SCANNED_INSTRUCTIONS];
    uint64_t next_instruction;
    uint64_t branch_target;

    uint64_t era; /* a hash of the thread, its isolate and the count; 0 where they are not known */

    /* C++ code may be in the middle of a collection, which raises the count as it begins. */
    bool may_learn;

    /* V8 patches pointers in code, and the namer refuses a mark from before that. */
    bool reads_anew;
};
_Static_assert(sizeof(struct v8_scratch) <= WALKER_BUFFER_BYTES, "the scratch space fits");

/* The isolate that a thread was last seen in, for its samples of C++ code. */
struct v8_thread {
    uint64_t id;
    uint64_t root;
};

/* Kept from sample to sample, under a hash of the era and an address in the function. */
struct v8_known_function {
    uint64_t shared;
    uint32_t identity;
    uint32_t tag;
};

/* With single slots, two frames of one stack would often take each other's in every sample. */
struct v8_known_pair {
    struct v8_known_function newer;
    struct v8_known_function older;
};

/* What this CPU's last sample of generated code has found, for its next one in that era. */
struct v8_last_sample {
    uint64_t era;
    struct v8_builtins builtins;
    uint64_t interpreter_return;
};

#ifdef __bpf__

PER_CPU_VALUE(v8_last_samples, struct v8_last_sample);

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, V8_KNOWN_PAIRS);
    __type(key, uint32_t);
    __type(value, struct v8_known_pair);
} v8_functions SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, V8_KNOWN_THREADS);
    __type(key, uint32_t);
    __type(value, struct v8_thread);
} v8_threads SEC(".maps");

#define v8_known_pair(hash) array_at(&v8_functions, (uint32_t)((hash) >> 22) % V8_KNOWN_PAIRS)
#define v8_last_sample() array_at(&v8_last_samples, 0)
#define v8_random() bpf_get_prandom_u32()
#define v8_thread_id() bpf_get_current_pid_tgid()
#define v8_thread(id) array_at(&v8_threads, (uint32_t)(id) % V8_KNOWN_THREADS)

/* The leaf may be a builtin whose unwind table the kernel lacks. */
#define WALKER_BEFORE_COPY() v8_recall_isolate(true)

#else

#define v8_known_pair(hash) (void *)0
#define v8_last_sample() (void *)0
#define v8_random() 0
#define v8_thread_id() 0
#define v8_thread(id) (void *)0

#endif

INLINE struct v8_walk *v8_walk(struct walk_home *home)
{
    return (struct v8_walk *)walker_memory(home)->state;
}

INLINE struct v8_scratch *v8_scratch(struct walk_home *home)
{
    return (struct v8_scratch *)walker_memory(home)->buffer;
}

/* 0 where it cannot be read. */
INLINE uint64_t v8_heap_word(struct walk_home *home, uint64_t address)
{
    uint64_t *word = &v8_scratch(home)->word;

    walker_read(home, address, word, sizeof(*word));
    return *word;
}

INLINE uint64_t v8_word_at(const uint64_t *words, uint64_t offset)
{
    return words[walker_opaque(offset) % HEAP_OBJECT_MAX_BYTES / sizeof(*words)];
}

/* Returns whether `root` is an isolate's. Anything else is unlikely to lead to such a size. */
INLINE bool v8_read_builtins(struct walk_home *home, uint64_t root)
{
    const struct v8_walk_layout *layout = walker_layout(home);
    struct v8_builtins *builtins = &v8_scratch(home)->builtins;

    return layout->isolate_builtins && root - ARCH_PAGE_BYTES < WALK_MAX_USER_ADDRESS &&
           walker_read(home, root + layout->isolate_builtins, builtins, sizeof(*builtins)) &&
           builtins->bytes >= V8_MIN_BUILTINS_BYTES && builtins->bytes <= V8_MAX_BUILTINS_BYTES;
}

INLINE uint32_t v8_collections(struct walk_home *home, uint64_t root)
{
    const struct v8_walk_layout *layout = walker_layout(home);

    return (uint32_t)v8_heap_word(home, root + layout->isolate_collections);
}

/* Returns whether `root` is an isolate's. */
INLINE bool v8_enter_isolate(struct walk_home *home, uint64_t root)
{
    const struct v8_walk_layout *layout = walker_layout(home);
    struct v8_walk *walk = v8_walk(home);
    struct v8_last_sample *last = v8_last_sample();
    bool counts =
        last && layout->isolate_collections && root - ARCH_PAGE_BYTES < WALK_MAX_USER_ADDRESS;
    uint32_t collections = counts ? v8_collections(home, root) : 0;
    uint64_t era = v8_mix(v8_mix(root, v8_thread_id()), collections);

    if (counts && last->era == era) {
        walk->builtins = last->builtins;
        walk->interpreter_return = last->interpreter_return;
    } else if (v8_read_builtins(home, root)) {
        walk->builtins = v8_scratch(home)->builtins;
        if (counts)
            *last = (struct v8_last_sample){era, walk->builtins, 0};
    } else {
        return false;
    }
    walk->has_sought_isolate = true;
    if (counts) {
        walk->root = root;
        walk->collections = collections;
        v8_scratch(home)->era = era;
    }
    return true;
}

INLINE void v8_note_interpreter(struct walk_home *home, uint64_t return_address)
{
    struct v8_last_sample *last = v8_last_sample();

    v8_walk(home)->interpreter_return = return_address;
    if (last && v8_scratch(home)->may_learn)
        last->interpreter_return = return_address;
}

/* For a leaf that may be generated code. */
WALKER_ROUTINE(v8_meet_isolate, uint64_t is_generated)
{
    WALKER_ENTER(0);

    uint64_t root = walk_sampled_register(home, V8_ROOT_REGISTER);
    uint64_t id = v8_thread_id();
    struct v8_thread *thread = v8_thread(id);

    if (!v8_enter_isolate(home, root) || !is_generated || !v8_walk(home)->root)
        return 0;
    v8_scratch(home)->may_learn = true;
    v8_scratch(home)->reads_anew = v8_random() % V8_SAMPLES_PER_REREAD == 0;
    if (thread && (thread->id != id || thread->root != root))
        *thread = (struct v8_thread){id, root};
    return 0;
}

WALKER_ROUTINE(v8_recall_isolate, uint64_t may_be_in_register)
{
    WALKER_ENTER(0);

    uint64_t id = v8_thread_id();
    const struct v8_thread *thread = v8_thread(id);

    if (v8_walk(home)->has_sought_isolate)
        return 0;
    v8_walk(home)->has_sought_isolate = true;
    if (thread && thread->id == id && v8_enter_isolate(home, thread->root))
        return 0;
    return may_be_in_register &&
           v8_enter_isolate(home, walk_sampled_register(home, V8_ROOT_REGISTER));
}

/* Whether another function can have got this one's addresses between the sample and now. Where the
 * sample did not show the isolate, that is ruled out only before its first full collection. */
INLINE bool v8_may_be_replaced(struct walk_home *home, uint64_t shared)
{
    if (!V8_IS_LATE || v8_walk(home)->stands_still)
        return false;

    const struct v8_walk_layout *layout = walker_layout(home);
    const struct v8_walk *walk = v8_walk(home);

    if (!layout->isolate_collections)
        return true;

    uint64_t page = shared - shared % V8_PAGE_BYTES;
    uint64_t record = layout->page_record ? v8_heap_word(home, page + layout->page_record) : page;
    uint64_t root = v8_heap_word(home, record + layout->record_heap) - layout->isolate_heap;

    return (root != walk->root && !v8_read_builtins(home, root)) ||
           v8_collections(home, root) != (root == walk->root ? walk->collections : 0);
}

/* Returns whether it could be read. */
WALKER_ROUTINE(v8_read_shared, uint64_t shared, uint64_t code)
{
    WALKER_ENTER(false);

    const struct v8_walk_layout *layout = walker_layout(home);
    struct v8_walk *walk = v8_walk(home);
    struct v8_lead *lead = &v8_scratch(home)->lead;
    uint64_t size = (layout->shared_identity + V8_TAG + sizeof(uint64_t)) % HEAP_OBJECT_MAX_BYTES;
    const uint64_t *words = heap_view(home, V8_SHAREDS, shared - V8_TAG, size);
    const uint64_t *script_id = 0;

    if (!words)
        return false;
    if (layout->script_id) {
        uint64_t script = v8_word_at(words, layout->shared_script + V8_TAG);

        script_id = heap_view(home, V8_SCRIPTS, script + layout->script_id, sizeof(*script_id));
    }
    walk->has_bytecode = v8_is_object(v8_word_at(words, layout->shared_data + V8_TAG));
    walk->identity = v8_identity(v8_word_at(words, layout->shared_identity + V8_TAG),
                                 !layout->script_id, script_id ? *script_id : 0);
    if (code && walk->has_bytecode) {
        if (!walker_read(home, v8_lead_start(code), lead, sizeof(*lead)))
            walker_read(home, v8_lead_start_in_page(code), lead, sizeof(*lead));
        walk->identity = v8_check(v8_code_mark(lead), walk->identity);
    }
    return true;
}

/* The function's SharedFunctionInfo, which has then been read; or 0. `code` is the address of a
 * V8_COMPILED frame, whose evidence then goes into the identity; or 0. */
INLINE uint64_t v8_shared_of(struct walk_home *home, uint64_t function, uint64_t code)
{
    const struct v8_walk_layout *layout = walker_layout(home);
    const uint64_t *word =
        heap_view(home, V8_FUNCTIONS, function + layout->function_shared, sizeof(*word));
    uint64_t shared = word ? *word : 0;

    return v8_is_object(shared) && WALKER_CALL(v8_read_shared, shared, code) ? shared : 0;
}

/* `pair` may be NULL, and so may the result. */
INLINE const struct v8_known_function *v8_known_in(const struct v8_known_pair *pair, uint64_t hash)
{
    if (!pair)
        return 0;

    const struct v8_known_function *known =
        pair->newer.tag == hash >> 32 ? &pair->newer : &pair->older;

    return known->tag == hash >> 32 && known->shared ? known : 0;
}

/* As v8_shared_of, mostly without a read. `own` is an address that is certain to be in this
 * function's bytecode or code, and so in no other's; or 0. */
INLINE uint64_t v8_shared_by(struct walk_home *home, uint64_t own, uint64_t function, uint64_t code)
{
    struct v8_walk *walk = v8_walk(home);
    uint64_t era = v8_scratch(home)->era;
    uint64_t hash = v8_mix(era, own);
    struct v8_known_pair *pair = era && own ? v8_known_pair(hash) : 0;
    const struct v8_known_function *known = v8_known_in(pair, hash);

    if (known && !v8_scratch(home)->reads_anew) {
        walk->has_bytecode = true;
        walk->identity = known->identity;
        return known->shared;
    }

    uint64_t shared = v8_shared_of(home, function, code);

    if (!pair || !shared || !walk->has_bytecode || !v8_scratch(home)->may_learn)
        return shared;
    if (pair->newer.tag != hash >> 32)
        pair->older = pair->newer;
    pair->newer = (struct v8_known_function){shared, walk->identity, (uint32_t)(hash >> 32)};
    return shared;
}

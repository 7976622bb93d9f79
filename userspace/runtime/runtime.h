/* A language runtime, as one table of operations with one life cycle: detect it in a file, learn a
 * process's layout, walk, name each distinct frame once, and forget. All that a file or a process
 * says is hostile. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "abi/runtime.h"
#include "base/error.h"
#include "elf/elf_file.h"
#include "profile/frames.h"
#include "runtime/memory.h"

#define RUNTIME_FACTS_WORDS 512
#define RUNTIME_VERSION_BYTES 48
#define RUNTIME_TEXT_BYTES 512
#define RUNTIME_MAX_INLINED 32
#define RUNTIME_MAX_MARKERS 4
#define PDB_ID_BYTES 20
#define PDB_GUID_BYTES 16 /* an id starts with them */

struct replay_walker;

/* What a file tells of the runtime in it. */
struct runtime_file {
    bool is_present;
    char version[RUNTIME_VERSION_BYTES]; /* or "" */
    uint64_t facts[RUNTIME_FACTS_WORDS]; /* the runtime's own struct, with no pointers */
};

struct runtime_target {
    const struct runtime_file *file;
    uint64_t load_bias; /* added to an address in the file, gives the one in the process */
    struct target_memory *memory;
};

struct runtime_attachment {
    void *state;                           /* for the operations below; may stay NULL */
    bool is_early;                         /* the runtime has not started yet: ask again */
    char version[RUNTIME_VERSION_BYTES];   /* starts as the file's */
    uint64_t layout[RUNTIME_LAYOUT_WORDS]; /* for the walker */
};

/* A script that names a source map, or a .NET assembly, whose map is its portable PDB. */
struct runtime_script {
    uint64_t key; /* tells it from the process's other scripts; 0 where there is no map */

    /* Its characters in the process, each of `width` bytes, and their script_digest. Of an
     * assembly, its embedded PDB or else the GUID of its PDB. */
    uint64_t address;
    uint32_t bytes;
    uint32_t width;
    uint64_t digest;

    char path[RUNTIME_TEXT_BYTES];
    char map_path[RUNTIME_TEXT_BYTES]; /* "" where the script holds its map */

    bool is_assembly;
    uint8_t pdb_id[PDB_ID_BYTES];
};

struct runtime_line {
    char function[RUNTIME_TEXT_BYTES];
    char file[RUNTIME_TEXT_BYTES];
    uint32_t start_line;
    uint32_t line;

    /* Only with a script's key: where the function's parameters start in it, and where the frame
     * is, or -1. It may be anywhere up to a greater `last_position`. In an assembly, the method's
     * row and the offset in its IL. */
    struct runtime_script script;
    int32_t start;
    int32_t position;
    int32_t last_position;
};

struct runtime_names {
    bool is_compiled;
    bool may_hide_callees; /* the instruction may be that of a call inlined into the first line */
    bool has_guess;        /* one of the lines says, in its name, that it is not certain */
    size_t count;
    struct runtime_line lines[RUNTIME_MAX_INLINED]; /* the most deeply inlined first */
};

/* A sample's two stacks, innermost first. */
struct runtime_stack {
    const uint64_t *native; /* user addresses, from the leaf */
    bool *is_hidden;        /* for each of those; all false at first */

    /* `place` may lower it, and then says in `is_whole` whether the new end is a coroutine's root.
     */
    size_t native_count;

    bool is_whole;
    struct runtime_frame *frames;
    size_t frame_count;

    /* Optional: the path of the file that was mapped at an address, or "". */
    const char *(*path_at)(const void *context, uint64_t address);
    const void *context;
};

struct runtime_ops {
    const char *name;     /* its usual program's, as in "python" */
    const char *off_flag; /* "no-python" */
    const char *title;    /* as in "CPython 3.12.1" */
    enum frame_runtime frame_runtime;

    /* A file that defines one of these symbols is inspected, whatever it is called. */
    const char *markers[RUNTIME_MAX_MARKERS];

    /* Whether the last part of a path is what its file is usually called. Such files are looked at
     * first, and however small they are. */
    bool (*is_usual_file)(const char *file_name);

    /* Optional, for `doctor`: globs, between commas, for the folder of that file, from that of the
     * usual program. */
    const char *library_folder;

    /* Servers link it for scripts, and may never start it. Another runtime is tried first. */
    bool is_often_a_plugin;

    /* Without its walker, a stack that is in its compiled code ends there, and shows no file. */
    bool code_ends_native_walk;

    /* Runs in the sandboxed worker, once for each file; `out` is zeroed. An error says why a
     * runtime that is present is not supported. */
    struct error *(*inspect)(const struct elf_file *file, struct runtime_file *out);

    /* Once for each process; `out` is zeroed but for its version. An error says why the process is
     * not supported. */
    struct error *(*attach)(const struct runtime_target *target, struct runtime_attachment *out);

    const struct replay_walker *walker;

    /* Runs moments after a frame is first sampled, and the answer is kept. Returns false where the
     * object has been freed or moved, or is garbage. */
    bool (*name_frame)(void *state, const struct runtime_target *target,
                       const struct runtime_frame *frame, struct runtime_names *out);

    /* An object that is gone may soon be at its address again, so name_frame is asked again. */
    bool objects_come_back;

    /* walker_begin only notes a state of the process that a later step compares with the present.
     * So a copy that was taken without it may start from what it noted at any earlier time. */
    bool may_begin_early;

    /* Optional: sets the depths of frames that came from walker_next, never falling. A frame whose
     * place is in doubt gets RUNTIME_DEPTH_UNKNOWN. It reads nothing from the process. */
    void (*place)(void *state, const struct runtime_target *target, struct runtime_stack *stack);

    void (*forget)(void *state); /* optional */
};

#define X(id, folder) extern const struct runtime_ops folder##_runtime;
RUNTIMES(X)
#undef X

extern const struct runtime_ops *const runtimes[RUNTIME_COUNT];

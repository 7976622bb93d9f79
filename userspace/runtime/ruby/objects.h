/* Reads Ruby's strings, arrays, IDs and classes. An ID is the number of an interned name. Each
 * object's type is checked, so one that has been freed or moved gives nothing. */
#pragma once

#include "runtime/ruby/build.h"

/* How one process's objects are read. The ruby_learn_ functions fill in the rest. */
struct ruby_objects {
    const struct ruby_release *release;
    uint64_t id_table; /* the address of the pointer to it */
    uint64_t shapes;   /* for RUBY_CLASS_HAS_SHAPE */

    /* The IDs of hidden variables, or the offsets of members, as the class style has it. */
    uint64_t class_name;
    uint64_t singleton_object;
};

/* `data` is the file's initialised data, in the process. */
bool ruby_learn_ids(struct ruby_objects *objects, struct target_memory *memory,
                    struct ruby_range data);

/* From the class Complex. It follows ruby_learn_ids. */
bool ruby_learn_classes(struct ruby_objects *objects, struct target_memory *memory, uint64_t vm,
                        uint64_t complex);

/* An iseq's label or path. Ruby interns both, so no other string is taken. Like the next, it cuts a
 * text that is too long. */
bool ruby_iseq_text(const struct ruby_objects *objects, struct target_memory *memory, uint64_t text,
                    char out[RUNTIME_TEXT_BYTES]);

/* The mark that the walker makes of a label or a path; or 0. */
uint64_t ruby_iseq_text_mark(const struct ruby_objects *objects, struct target_memory *memory,
                             uint64_t string);

bool ruby_id_name(const struct ruby_objects *objects, struct target_memory *memory, uint64_t id,
                  char out[RUNTIME_TEXT_BYTES]);

/* What stands before the name of one of the class's methods: "Shelf#", "Shelf." for its singleton
 * class, or "" for a class that has no name. */
bool ruby_method_prefix(const struct ruby_objects *objects, struct target_memory *memory,
                        uint64_t class, char out[RUNTIME_TEXT_BYTES]);

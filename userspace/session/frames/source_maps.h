/* Gives the frames of a minified or compiled script the names, files and lines of its sources.
 * A .NET assembly counts as a script, and its PDB as its map.
 *
 * A script's map is read as soon as one of its frames is named: a helper gets the files, and a
 * worker makes a table of them. A frame that reaches a profile before that table keeps the profile
 * waiting, and is then named again. */
#pragma once

#include "base/notice.h"
#include "session/frames/builder.h"

struct event_base;
struct source_maps;

struct source_maps *source_maps_new(struct event_base *loop, const struct notice_sink *notices);

/* Builders that still wait are not told. */
void source_maps_free(struct source_maps *maps);

/* For a frame that was just named in `memory`. `owner` stands for its process, and becomes a part
 * of the keys in `names`. */
void source_maps_note(struct source_maps *maps, uint64_t owner, const struct target_memory *memory,
                      struct runtime_names *names);

void source_maps_forget(struct source_maps *maps, uint64_t owner);

/* As builder_runtime_frame. */
uint32_t source_maps_add_frame(struct source_maps *maps, struct builder *builder,
                               enum frame_runtime runtime, const struct frame_name *name);

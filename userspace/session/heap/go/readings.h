/* Turns the Go profile of the first task into samples. Go counts from its start, so each process's
 * last reading is remembered, and the next gives only the allocations since. */
#pragma once

#include "session/heap/go/state.h"

/* Returns whether it waits for the worker. */
bool go_readings_learn_frames(struct go_heaps *heaps, struct go_heap *heap);

void go_readings_write(struct go_heaps *heaps, struct go_heap *heap, struct builder *builder);
void go_readings_remember(struct go_heaps *heaps, struct go_heap *heap);
void go_readings_repeat_levels(struct go_heaps *heaps, struct go_heap *heap, const char *cause);
void go_readings_forget(struct go_heaps *heaps, struct go_heap *heap);

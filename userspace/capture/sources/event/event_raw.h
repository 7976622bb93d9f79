/* The tracepoints that a program can attach to by name, without tracefs. */
#pragma once

#include "event/sysfs.h"

/* Appends them in order, each as raw:NAME. They come from the kernel's BTF. */
void raw_tracepoints_list(struct name_list *out);

bool raw_tracepoints_have(const struct name_list *list, const char *name);
